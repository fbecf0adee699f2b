"""VGG16 and the ResNets."""

from collections.abc import Sequence

from hasi.model import ops
from hasi.model.zoo.builder import Builder


def vgg16(net: Builder) -> None:
    channels, position = 3, 0
    for stage, (filters, depth) in enumerate([(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)], 1):
        for index in range(1, depth + 1):
            net.conv(f"conv{stage}_{index}", f"features.{position}", (filters, channels, 3))
            net.activate()
            channels, position = filters, position + 2
        net.add(f"pool{stage}", ops.MaxPool(ops.Window((2, 2), (2, 2))))
        position += 1
    net.add("flatten", ops.Flatten())
    torchvision = "classifier.0.weight" in net.tensors
    keys = (
        [f"classifier.{i}" for i in (0, 3, 6)]
        if torchvision
        else ["pre_logits.fc1", "pre_logits.fc2", "head.fc"]
    )
    net.linear("fc6", keys[0], 512 * 7 * 7)
    net.activate()
    net.linear("fc7", keys[1], 4096)
    net.activate()
    net.linear("fc8", keys[2], 4096)


def _residual_block(
    net: Builder, key: str, channels: int, convs: Sequence[tuple[int, int]], stride: int
) -> None:
    """Adds a residual block.

    `convs` lists (filters, kernel side). The first 3x3 convolution takes the stride.
    """
    source = shortcut = net.last
    if stride != 1 or channels != convs[-1][0]:
        net.conv(f"{key}.downsample", f"{key}.downsample.0", (convs[-1][0], channels, 1), stride)
        shortcut = net.batch_norm(f"{key}.downsample.1", convs[-1][0])
    for index, (filters, side) in enumerate(convs, 1):
        name = f"{key}.conv{index}"
        net.conv(name, name, (filters, channels, side), stride if side == 3 else 1, source)
        source = net.batch_norm(f"{key}.bn{index}", filters)
        if index < len(convs):
            source = net.activate()
        channels, stride = filters, 1 if side == 3 else stride
    net.add(f"{key}.add", ops.Add(), source, shortcut)
    net.activate()


def resnet(net: Builder, depths: Sequence[int], bottleneck: bool) -> None:
    channels = 64
    net.conv("conv1", "conv1", (channels, 3, 7), 2)
    net.batch_norm("bn1", channels)
    net.activate()
    net.add("maxpool", ops.MaxPool(ops.Window((3, 3), (2, 2), pads=(1, 1, 1, 1))))
    for stage, depth in enumerate(depths):
        width = 64 << stage
        convs = [(width, 1), (width, 3), (4 * width, 1)] if bottleneck else [(width, 3), (width, 3)]
        for block in range(depth):
            _residual_block(
                net, f"layer{stage + 1}.{block}", channels, convs, 2 if stage and not block else 1
            )
            channels = convs[-1][0]
    net.add("avgpool", ops.AvgPool(ops.Window((7, 7))))
    net.add("flatten", ops.Flatten())
    net.linear("fc", "fc", channels)
