"""The IR after quantisation: what the int8 executor and the accelerator run.

Every tensor is a feature map, held as (height, width, channels) like the accelerator's memory.
A vector is a 1x1 map, and a fully connected layer is a convolution whose kernel covers its input.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hasi.model.int8.arithmetic import Element
from hasi.model.ops import Window

# By layer name, one threshold in 1..128 for each filter. A weight is active when its magnitude reaches
# its filter's threshold. A layer that is left out has thresholds of 1: only its zeros are skipped.
Thresholds = Mapping[str, NDArray[np.uint8]]

SELECT_WEIGHTS = 2**22  # a shuffle is a convolution with weights of 0 and 1; the host does a larger one


@dataclass(frozen=True)
class TensorType:
    height: int
    width: int
    channels: int
    element: Element


@dataclass(frozen=True, eq=False)
class _Layer:
    name: str  # also the name of the output tensor
    inputs: tuple[str, ...]
    output: TensorType

    @property
    def kind(self) -> str:
        return type(self).__name__.removeprefix("Int").lower()

    @property
    def on_host(self) -> bool:
        """Whether no design can run it."""
        return False


class _HostLayer(_Layer):
    @property
    def on_host(self) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class IntConv(_Layer):
    """A convolution or a fully connected layer.

    `requantise(sum + bias, multiplier, shift)` for each filter; an INT32 output is `sum + bias` itself.
    """

    weight: NDArray[np.int8]  # (filters, kernel height, kernel width, channels / groups), C-contiguous
    bias: NDArray[np.int32]
    multiplier: NDArray[np.int32]
    shift: NDArray[np.int32]
    window: Window
    groups: int = 1
    linear: bool = False  # it was a fully connected layer
    pruned: NDArray[np.int32] | int = 0  # each filter's weights that were 0 before they were rounded

    @property
    def kind(self) -> str:
        return "linear" if self.linear else "conv"

    @property
    def macs(self) -> int:
        return self.weight.size * self.output.height * self.output.width


@dataclass(frozen=True, eq=False)
class IntAdd(_Layer):
    """Computes `requantise(left * multipliers[0] + right * multipliers[1], 1, shift)`."""

    multipliers: tuple[int, int]
    shift: int


@dataclass(frozen=True, eq=False)
class IntMaxPool(_Layer):
    """Keeps its input's element type and scale. Padding never wins."""

    window: Window

    @property
    def on_host(self) -> bool:
        return self.output.element is Element.INT32  # the accelerator reads only bytes


@dataclass(frozen=True, eq=False)
class IntAvgPool(_Layer):
    """An average pool.

    `requantise(sum of the window, multiplier, shift)`; an INT32 output is the sum itself. Padding is 0.
    """

    window: Window
    multiplier: int | NDArray[np.int32]  # or (height, width, 1), where an average leaves out the padding
    shift: int | NDArray[np.int32]  # or one for each channel, and then so is the multiplier


@dataclass(frozen=True, eq=False)
class IntLookup(_Layer):
    """An elementwise function: `table[x]`, where x is the input's byte read as unsigned."""

    table: NDArray  # 256 values of the output's element type, or a row of them for each choice
    choices: NDArray[np.uint8] | None = None  # each channel's row

    @property
    def on_host(self) -> bool:
        return self.choices is not None  # the accelerator holds one table for a layer


@dataclass(frozen=True, eq=False)
class IntConcat(_Layer):
    """Joins, along the channels, inputs that already share one element type and scale."""


@dataclass(frozen=True, eq=False)
class IntSelect(_Layer):
    """A slice, shuffle or repetition of the channels."""

    channels: NDArray[np.int64]

    @property
    def on_host(self) -> bool:
        wide = np.abs(np.diff(self.channels)).max(initial=0) * len(self.channels) > SELECT_WEIGHTS
        return bool(wide) or self.output.element is Element.INT32


@dataclass(frozen=True, eq=False)
class IntPad(_Layer):
    """A negative pad crops."""

    pads: tuple[int, int, int, int]  # top, left, bottom, right
    mode: str  # constant, reflect or replicate
    value: int

    @property
    def on_host(self) -> bool:
        return (self.mode, self.value) != ("constant", 0)


@dataclass(frozen=True, eq=False)
class IntReshape(_HostLayer):
    """Keeps the float model's order of values, in which the channel changes slowest."""


@dataclass(frozen=True, eq=False)
class IntRelu(_HostLayer):
    """A ReLU of INT32 logits. Any other ReLU is a saturation or a look-up."""


@dataclass(frozen=True, eq=False)
class IntMultiply(_HostLayer):
    """Computes `requantise(left * right, multiplier, shift)`. The right input may be a single pixel."""

    multiplier: int | NDArray[np.int32]  # or one for each channel, like the shift
    shift: int | NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class IntLrn(_HostLayer):
    """Local response normalisation.

    `x * gains[bucket(sum of the squares over neighbouring channels)]`, rounded.
    """

    neighbours: tuple[int, int]  # channels before and after
    gains: NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class IntSoftmax(_HostLayer):
    """A softmax, by tables.

    `by_gap[gap] + by_total[bucket(total)]` for a logarithm, and otherwise their product; rounded.

    A gap is the distance to the pixel's largest channel, and the total sums `exponentials[gap]`.
    """

    exponentials: NDArray[np.int64]
    by_gap: NDArray[np.float32]
    by_total: NDArray[np.float32]
    log: bool


IntLayer = (
    IntConv
    | IntAdd
    | IntMaxPool
    | IntAvgPool
    | IntLookup
    | IntConcat
    | IntSelect
    | IntPad
    | IntReshape
    | IntRelu
    | IntMultiply
    | IntLrn
    | IntSoftmax
)


@dataclass(frozen=True, eq=False)
class QuantisedModel:
    """Layers in execution order, from the tensor `hasi.model.graph.INPUT` to the last layer's output."""

    name: str
    input: TensorType
    input_scale: float  # real value of one input step
    layers: tuple[IntLayer, ...]
    output_scale: NDArray[np.float32]  # real value of one output step, for each channel

    @property
    def convolutions(self) -> list[IntConv]:
        return [layer for layer in self.layers if isinstance(layer, IntConv)]

    @property
    def host_ops(self) -> list[tuple[str, str]]:
        """The name and kind of each layer that no design can run. A final softmax is not a layer."""
        return [(layer.name, layer.kind) for layer in self.layers if layer.on_host]
