"""Pretrained ImageNet networks, built straight from timm's safetensors files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path

import numpy as np

from hasi.data.preprocess import Preprocessing
from hasi.errors import InputError
from hasi.model import ops
from hasi.model.graph import Graph, GraphBuilder
from hasi.model.weights import fetch_weights, read_weights
from hasi.progress import Progress, no_progress

CLASSES = 1000
CLASS_NAMES = Path(__file__).parent / "assets" / "imagenet_classes.txt"
PREPROCESSING = Preprocessing(
    (3, 224, 224), mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225), resize=256
)


class _Builder(GraphBuilder):
    """Adds layers whose parameters it takes from a state dict."""

    def __init__(self, name: str, file: Path) -> None:
        super().__init__(name, PREPROCESSING.shape)
        self.tensors = read_weights(file)
        self.mismatch = f"{file} does not hold {name} weights"

    def take(self, key: str, *shape: int) -> ops.Floats:
        """Takes a stored tensor of this shape.

        The first size may be -1. The others may be split, as timm stores VGG's fully connected layers.
        """
        if key not in self.tensors:
            raise InputError(f"{self.mismatch}: it has no tensor {key!r}")
        tensor = self.tensors.pop(key)
        if (
            not tensor.size
            or shape[0] not in (-1, *tensor.shape[:1])
            or prod(tensor.shape[1:]) != prod(shape[1:])
        ):
            raise InputError(f"{self.mismatch}: {key!r} has shape {tensor.shape}")
        return tensor.reshape(shape)

    def conv(self, name: str, key: str, shape: tuple[int, int, int], stride: int = 1, *source: str) -> str:
        """Adds a convolution. `shape` is (filters, channels, kernel side). Padding keeps the size."""
        filters, channels, side = shape
        weight = self.take(f"{key}.weight", filters, channels, side, side)
        has_bias = f"{key}.bias" in self.tensors
        bias = self.take(f"{key}.bias", filters) if has_bias else np.zeros(filters, np.float32)
        window = ops.Window((side, side), (stride, stride), pads=(side // 2,) * 4)
        return self.add(name, ops.Conv(weight, bias, window), *source)

    def batch_norm(self, key: str, channels: int) -> str:
        gamma, beta, mean, variance = (
            self.take(f"{key}.{part}", channels) for part in ("weight", "bias", "running_mean", "running_var")
        )
        self.tensors.pop(f"{key}.num_batches_tracked", None)
        return self.add(key, ops.Affine.from_batch_norm(gamma, beta, mean, variance, 1e-5))

    def linear(self, name: str, key: str, features: int) -> str:
        weight = self.take(f"{key}.weight", -1, features)
        return self.add(name, ops.Linear(weight, self.take(f"{key}.bias", len(weight))))

    def relu(self) -> str:
        return self.add(f"{self.last}.relu", ops.Activation("relu"))


def _vgg16(net: _Builder) -> None:
    channels, position = 3, 0
    for stage, (filters, depth) in enumerate([(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)], 1):
        for index in range(1, depth + 1):
            net.conv(f"conv{stage}_{index}", f"features.{position}", (filters, channels, 3))
            net.relu()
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
    net.relu()
    net.linear("fc7", keys[1], 4096)
    net.relu()
    net.linear("fc8", keys[2], 4096)


def _residual_block(
    net: _Builder, key: str, channels: int, convs: Sequence[tuple[int, int]], stride: int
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
            source = net.relu()
        channels, stride = filters, 1 if side == 3 else stride
    net.add(f"{key}.add", ops.Add(), source, shortcut)
    net.relu()


def _resnet(net: _Builder, depths: Sequence[int], bottleneck: bool) -> None:
    channels = 64
    net.conv("conv1", "conv1", (channels, 3, 7), 2)
    net.batch_norm("bn1", channels)
    net.relu()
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


@dataclass(frozen=True)
class ZooEntry:
    repository: str  # on huggingface.co
    revision: str  # the commit whose weights the built-in profile was made for
    build: Callable[[_Builder], None]


NETWORKS = {
    "vgg16": ZooEntry("timm/vgg16.tv_in1k", "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f", _vgg16),
    "resnet50": ZooEntry(
        "timm/resnet50.tv_in1k",
        "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
        partial(_resnet, depths=(3, 4, 6, 3), bottleneck=True),
    ),
    "resnet18": ZooEntry(
        "timm/resnet18.a1_in1k",
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        partial(_resnet, depths=(2, 2, 2, 2), bottleneck=False),
    ),
}


def load(name: str, weights: Path | None = None, progress: Progress = no_progress) -> Graph:
    """Builds a network. `weights` has timm's or torchvision's tensor names, and any number of classes."""
    network = NETWORKS[name]
    net = _Builder(name, weights or fetch_weights(network.repository, network.revision, progress))
    network.build(net)
    if net.tensors:
        raise InputError(f"{net.mismatch}: it has an extra tensor {min(net.tensors)!r}")
    return net.build()
