"""The operations of the model IR.

Shapes leave out the batch: a feature map is (channels, height, width) and a vector is (features,).
`output_shape` raises ValueError for inputs that the operation cannot take.
"""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]
Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Window:
    """Where a convolution or a pool looks. Pairs are (height, width)."""

    kernel: tuple[int, int]
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    pads: tuple[int, int, int, int] = (0, 0, 0, 0)  # top, left, bottom, right, as in ONNX

    def span(self, axis: int) -> int:
        """Returns the input pixels from the first tap to the last, along height (0) or width (1)."""
        return (self.kernel[axis] - 1) * self.dilation[axis] + 1

    def output_size(self, height: int, width: int) -> tuple[int, int]:
        top, left, bottom, right = self.pads
        spare_y, spare_x = height + top + bottom - self.span(0), width + left + right - self.span(1)
        if spare_y < 0 or spare_x < 0:
            raise ValueError(f"its {self.span(0)}x{self.span(1)} window exceeds its {height}x{width} input")
        return spare_y // self.stride[0] + 1, spare_x // self.stride[1] + 1


class _Op:
    """The traits that most operations have. Each also has a `kind`, its name in output and in digests."""

    moves_values = False  # each output is one of its inputs, or padding, so both can share a format
    only_reshapes = False  # the values even stay in their order
    keeps_sign = False  # no output is negative unless an input is

    @property
    def taps(self) -> int:
        """Input values behind one output value."""
        return 1

    @property
    def learned_values(self) -> int:
        return 0

    def macs(self, output: Shape) -> int:
        """Returns the multiply-adds for one image."""
        return 0


@dataclass(frozen=True, eq=False)
class Weighted(_Op):
    """A layer of filters: a convolution, or a fully connected layer."""

    weight: Floats
    bias: Floats

    @property
    def taps(self) -> int:
        return prod(self.weight.shape[1:])

    @property
    def learned_values(self) -> int:
        """A missing bias is held as zeros, which do not count."""
        return self.weight.size + (self.bias.size if self.bias.any() else 0)

    def macs(self, output: Shape) -> int:
        return self.taps * prod(output)


@dataclass(frozen=True, eq=False)
class Conv(Weighted):
    """A convolution. Its weight is (filters, channels / groups, kernel height, kernel width)."""

    kind = "conv"
    window: Window
    groups: int = 1

    def output_shape(self, shape: Shape) -> Shape:
        channels, height, width = shape
        if channels != self.weight.shape[1] * self.groups:
            raise ValueError(f"it takes {self.weight.shape[1] * self.groups} channels, not {channels}")
        return (len(self.weight), *self.window.output_size(height, width))


@dataclass(frozen=True, eq=False)
class Linear(Weighted):
    """A fully connected layer. Its weight is (outputs, inputs)."""

    kind = "linear"

    def output_shape(self, shape: Shape) -> Shape:
        if shape != self.weight.shape[1:]:
            raise ValueError(f"it takes {self.weight.shape[1]} features, not shape {shape}")
        return (len(self.weight),)


class _KeepsShape(_Op):
    def output_shape(self, shape: Shape) -> Shape:
        return shape


@dataclass(frozen=True, eq=False)
class Affine(_KeepsShape):
    """Computes `x * scale + shift` for each channel. BatchNorm at inference time is this."""

    kind = "affine"
    scale: Floats
    shift: Floats

    @property
    def learned_values(self) -> int:
        return self.scale.size + self.shift.size

    @classmethod
    def from_batch_norm(
        cls, gamma: Floats, beta: Floats, mean: Floats, variance: Floats, epsilon: float
    ) -> "Affine":
        scale = gamma / np.sqrt(variance + np.float32(epsilon))
        return cls(scale, beta - mean * scale)


@dataclass(frozen=True)
class Activation(_KeepsShape):
    """An elementwise function, by its name in `hasi.model.floating.ACTIVATIONS`.

    `quantise` is a QDQ file's own rounding. Its parameters are the step, and the lowest and highest count of
    steps, with the zero point taken off.
    """

    kind: str
    parameters: tuple[float, ...] = ()

    @property
    def scales_with_input(self) -> bool:
        """Whether a positive factor on its input is the same factor on its output."""
        return self.kind in ("relu", "leaky_relu")

    @property
    def never_negative(self) -> bool:
        if self.kind in ("clip", "quantise"):
            return min(self.parameters) >= 0
        return self.kind in ("relu", "sigmoid", "hard_sigmoid", "softplus")


@dataclass(frozen=True)
class Softmax(_KeepsShape):
    """Softmax over the channels, or its logarithm."""

    kind = "softmax"
    log: bool = False


@dataclass(frozen=True)
class LocalResponseNorm(_KeepsShape):
    """Computes `x / (bias + alpha * mean of the squares over `size` neighbouring channels) ** beta`."""

    kind = "local_response_norm"
    keeps_sign = True
    size: int
    alpha: float
    beta: float
    bias: float

    @property
    def taps(self) -> int:
        return self.size


@dataclass(frozen=True)
class Normalise(_Op):
    """Computes `(x - mean) / sqrt(variance + epsilon)` within each group of neighbouring channels.

    Layer, instance and group normalisation are this, followed by an `Affine`.
    """

    kind = "normalise"
    groups: int
    by_pixel: bool  # each pixel has its own mean and variance
    epsilon: float

    def output_shape(self, shape: Shape) -> Shape:
        if self.groups < 1 or shape[0] % self.groups:
            raise ValueError(f"its {self.groups} groups do not divide its {shape[0]} channels")
        return shape


@dataclass(frozen=True)
class _Pool(_Op):
    keeps_sign = True
    window: Window

    @property
    def taps(self) -> int:
        return prod(self.window.kernel)

    def output_shape(self, shape: Shape) -> Shape:
        channels, height, width = shape
        return (channels, *self.window.output_size(height, width))


@dataclass(frozen=True)
class MaxPool(_Pool):
    """A max pool, in which padding never wins."""

    kind = "max_pool"
    moves_values = True


@dataclass(frozen=True)
class AvgPool(_Pool):
    kind = "avg_pool"
    counts_padding: bool = True


@dataclass(frozen=True)
class Add(_Op):
    kind = "add"
    keeps_sign = True

    def output_shape(self, left: Shape, right: Shape) -> Shape:
        if left != right:
            raise ValueError(f"it adds shapes {left} and {right}")
        return left


@dataclass(frozen=True)
class Multiply(_Op):
    """The second input has the first one's shape, or one value for each of its channels."""

    kind = "multiply"
    keeps_sign = True

    def output_shape(self, left: Shape, right: Shape) -> Shape:
        if right not in (left, (left[0], *[1] * len(left[1:]))):
            raise ValueError(f"it multiplies shapes {left} and {right}")
        return left


class _Move(_Op):
    moves_values = keeps_sign = True


@dataclass(frozen=True)
class Concat(_Move):
    """Joins its inputs along the channels."""

    kind = "concat"

    def output_shape(self, *shapes: Shape) -> Shape:
        if len({shape[1:] for shape in shapes}) != 1:
            raise ValueError(f"it joins shapes {shapes}")
        return (sum(shape[0] for shape in shapes), *shapes[0][1:])


@dataclass(frozen=True)
class Flatten(_Move):
    """Flattens in channel-major order, as PyTorch and ONNX do."""

    kind = "flatten"
    only_reshapes = True

    def output_shape(self, shape: Shape) -> Shape:
        return (prod(shape),)


@dataclass(frozen=True)
class Unflatten(_Move):
    kind = "unflatten"
    only_reshapes = True
    shape: Shape

    def output_shape(self, shape: Shape) -> Shape:
        if prod(shape) != prod(self.shape):
            raise ValueError(f"it reshapes {shape} to {self.shape}")
        return self.shape


@dataclass(frozen=True)
class SelectChannels(_Move):
    """A slice, shuffle or repetition of the channels."""

    kind = "select_channels"
    channels: tuple[int, ...]

    def output_shape(self, shape: Shape) -> Shape:
        if not self.channels or not 0 <= min(self.channels) <= max(self.channels) < shape[0]:
            raise ValueError(f"it selects channels that shape {shape} lacks")
        return (len(self.channels), *shape[1:])


@dataclass(frozen=True)
class Pad(_Move):
    """Padding that no window could take over. A negative pad crops."""

    kind = "pad"
    pads: tuple[int, int, int, int]  # top, left, bottom, right
    mode: str = "constant"  # or, in PyTorch's words, "reflect" or "replicate"
    value: float = 0.0

    def output_shape(self, shape: Shape) -> Shape:
        channels, height, width = shape
        top, left, bottom, right = self.pads
        if self.mode == "reflect" and (max(top, bottom) >= height or max(left, right) >= width):
            raise ValueError(f"it reflects more than its {height}x{width} input")
        if min(height + top + bottom, width + left + right) < 1:
            raise ValueError(f"it crops away its whole {height}x{width} input")
        return (channels, height + top + bottom, width + left + right)


@dataclass(frozen=True)
class Interpolation:
    """For each output along one axis, the inputs that it mixes and their weights."""

    sources: tuple[tuple[int, ...], ...]
    weights: tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Resize(_Op):
    """Interpolates along the height and along the width.

    `hasi.model.from_onnx.resampling.resize` makes one.
    """

    kind = "resize"
    moves_values = True  # or mixes neighbours in one channel, which stays near their range
    rows: Interpolation
    columns: Interpolation
    settings: tuple[tuple[str, Any], ...]  # the attributes and inputs of the ONNX Resize that does the same

    @property
    def keeps_sign(self) -> bool:  # type: ignore[override]
        return min(map(min, self.rows.weights + self.columns.weights)) >= 0

    @property
    def taps(self) -> int:
        return len(self.rows.sources[0]) * len(self.columns.sources[0])

    def output_shape(self, shape: Shape) -> Shape:
        channels, height, width = shape
        if max(map(max, self.rows.sources)) >= height or max(map(max, self.columns.sources)) >= width:
            raise ValueError(f"it reads beyond its {height}x{width} input")
        return (channels, len(self.rows.sources), len(self.columns.sources))


@dataclass(frozen=True)
class DepthToSpace(_Move):
    """Spreads each pixel's channels over a block of pixels, and then crops."""

    kind = "depth_to_space"
    block: tuple[int, int]
    interleaved: bool = False  # ONNX's DCR, where the output's channel changes fastest; otherwise its CRD
    crop: tuple[int, int, int, int] = (0, 0, 0, 0)  # top, left, bottom, right

    def output_shape(self, shape: Shape) -> Shape:
        (channels, height, width), (down, across) = shape, self.block
        sides = height * down - sum(self.crop[::2]), width * across - sum(self.crop[1::2])
        if min(self.block) < 1 or channels % (down * across) or min(sides) < 1:
            raise ValueError(f"its {down}x{across} blocks do not fit shape {shape}")
        return (channels // (down * across), *sides)

    def sources(self, channels: int) -> NDArray[np.int64]:
        """Returns which of the input's channels goes to each (row of a block, its column, output channel)."""
        order = np.arange(channels)
        if self.interleaved:
            return order.reshape(*self.block, -1)
        return order.reshape(-1, *self.block).transpose(1, 2, 0)

    def spread(self, x: NDArray) -> NDArray:
        """Applies it to an array of (height, width, channels)."""
        (top, left, bottom, right), (height, width, channels) = self.crop, x.shape
        blocks = x.take(self.sources(channels), axis=2).swapaxes(1, 2)
        whole = blocks.reshape(height * self.block[0], width * self.block[1], -1)
        return np.ascontiguousarray(whole[top : -bottom or None, left : -right or None])


@dataclass(frozen=True)
class Collect(_Op):
    """Flattens a model's several outputs and puts them one after another. It is only ever the last node."""

    kind = "collect"

    def output_shape(self, *shapes: Shape) -> Shape:
        return (sum(map(prod, shapes)),)


Op = (
    Conv
    | Linear
    | Affine
    | Activation
    | Softmax
    | LocalResponseNorm
    | MaxPool
    | AvgPool
    | Add
    | Multiply
    | Concat
    | Flatten
    | Unflatten
    | SelectChannels
    | Pad
    | Normalise
    | Resize
    | DepthToSpace
    | Collect
)
