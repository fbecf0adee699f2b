"""MobileNetV2, MobileNetV3 and EfficientNet: stages of inverted residual blocks.

The widths, the kernels and which blocks have a squeeze-excite gate are read from the weights.
"""

from dataclasses import dataclass

from hasi.model import ops
from hasi.model.zoo.builder import RELU, Builder

RELU6 = ops.Activation("clip", (0.0, 6.0))
HARD_SWISH, SILU = ops.Activation("hard_swish"), ops.Activation("silu")


@dataclass(frozen=True)
class MobileNetwork:
    stages: tuple[tuple[int, int], ...]  # each one's blocks, and the stride of the first
    activation: ops.Activation
    relu_stages: int = 0  # the first ones, which use a plain ReLU instead
    excite: tuple[ops.Activation, ops.Activation] = (RELU, ops.Activation("hard_sigmoid", (1 / 6, 0.5)))
    pools_before_head: bool = False  # as MobileNetV3 does, after one more convolution

    def build(self, net: Builder) -> None:
        side, channels = 112, _layer(net, "conv_stem", "bn1", 3, self.activation, stride=2)
        for stage, (blocks, stride) in enumerate(self.stages):
            activation, side = RELU if stage < self.relu_stages else self.activation, side // stride
            for block in range(blocks):
                key = f"blocks.{stage}.{block}"
                channels = self._block(net, key, channels, side, 1 if block else stride, activation)
        key = f"blocks.{len(self.stages)}.0"
        last = (f"{key}.conv", f"{key}.bn1") if self.pools_before_head else ("conv_head", "bn2")
        channels = _layer(net, *last, channels, self.activation)
        net.add("global_pool", ops.AvgPool(ops.Window((side, side))))
        if self.pools_before_head:
            channels = _layer(net, "conv_head", None, channels, self.activation)
        net.add("flatten", ops.Flatten())
        net.linear("classifier", "classifier", channels)

    def _block(
        self, net: Builder, key: str, channels: int, side: int, stride: int, activation: ops.Activation
    ) -> int:
        """Adds a block whose output has this `side`, and returns its channels."""
        source, wide, norms = net.last, channels, (f"{key}.bn{index}" for index in (1, 2, 3))
        if expands := f"{key}.conv_pwl.weight" in net.tensors:
            wide = _layer(net, f"{key}.conv_pw", next(norms), channels, activation)
        _layer(net, f"{key}.conv_dw", next(norms), wide, activation, stride=stride, depthwise=True)
        if f"{key}.se.conv_reduce.weight" in net.tensors:
            features = net.last
            net.add(f"{key}.se.pool", ops.AvgPool(ops.Window((side, side))))
            narrow = _layer(net, f"{key}.se.conv_reduce", None, wide, self.excite[0])
            _layer(net, f"{key}.se.conv_expand", None, narrow, self.excite[1])
            net.add(f"{key}.se", ops.Multiply(), features, net.last)
        filters = _layer(net, f"{key}.conv_pwl" if expands else f"{key}.conv_pw", next(norms), wide, None)
        if stride == 1 and filters == channels:
            net.add(f"{key}.add", ops.Add(), net.last, source)
        return filters


def _layer(
    net: Builder,
    key: str,
    norm: str | None,
    channels: int,
    activation: ops.Activation | None,
    *,
    stride: int = 1,
    depthwise: bool = False,
) -> int:
    """Adds a convolution with its BatchNorm and activation, and returns its channels."""
    (filters, side), groups = net.filters(key), channels if depthwise else 1
    net.conv(key, key, (filters, channels // groups, side), stride, groups=groups)
    if norm:
        net.batch_norm(norm, filters)
    if activation:
        net.activate(activation)
    return filters


MOBILENET_V2 = MobileNetwork(((1, 1), (2, 2), (3, 2), (4, 2), (3, 1), (3, 2), (1, 1)), RELU6)
MOBILENET_V3_SMALL = MobileNetwork(
    ((1, 2), (2, 2), (3, 2), (2, 1), (3, 2)), HARD_SWISH, relu_stages=2, pools_before_head=True
)
MOBILENET_V3_LARGE = MobileNetwork(
    ((1, 1), (2, 2), (3, 2), (4, 2), (2, 1), (3, 2)), HARD_SWISH, relu_stages=3, pools_before_head=True
)
EFFICIENTNET_B0 = MobileNetwork(
    ((1, 1), (2, 2), (2, 2), (3, 2), (3, 1), (4, 2), (1, 1)), SILU, excite=(SILU, ops.Activation("sigmoid"))
)
