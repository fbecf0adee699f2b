"""A SCALE-Sim topology: independent layers that have sizes but no weights, and synthetic models of them."""

from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from math import prod

import numpy as np
from numpy.typing import NDArray

from hasi.model.graph import INPUT
from hasi.model.int8.arithmetic import WEIGHT_LIMIT, Element
from hasi.model.int8.layers import IntConv, QuantisedModel, TensorType
from hasi.model.ops import Window

MAX_TENSOR_BYTES = 2**29  # of an input, an output or a layer's filters, in one band
BAND_BYTES = 2**27  # what the bands of a larger row aim for
MAX_BANDS = 1024
MAX_REDUCTION = 2**17  # so many products of a weight and an int8 cannot overflow an accumulator
SLICE_REDUCTION = 2**14  # what the slices of a longer filter aim for
MAX_FILTERS = 2**19  # each has a threshold table
MAX_MACS = 2**40  # in one band
MAX_BLOCK = 1024  # M of N:M
PADDED_CHANNELS = 32  # limits count narrow tensors as this wide, since memory and the array pad them
GEMM_WIDTH = 64  # a GEMM's rows are laid out as a map at most this wide, so that DRAM bursts are long


@dataclass(frozen=True)
class Sizes:
    """One convolution as SCALE-Sim describes it. Raises ValueError if it is impossible or oversized."""

    height: int
    width: int
    kernel: tuple[int, int]
    channels: int
    filters: int  # in all; SCALE-Sim counts a depthwise layer's for each channel
    stride: tuple[int, int] = (1, 1)
    depthwise: bool = False
    sparsity: tuple[int, int] = (1, 1)  # N:M, or N weights that are not zero in every M

    def __post_init__(self) -> None:
        if self.kernel[0] > self.height or self.kernel[1] > self.width:
            raise ValueError(
                f"its {self.kernel[0]}x{self.kernel[1]} filter is larger than "
                f"its {self.height}x{self.width} input"
            )
        kept, block = self.sparsity
        if not 1 <= kept <= block <= MAX_BLOCK:
            raise ValueError(f"its sparsity {kept}:{block} is not N:M with 1 <= N <= M <= {MAX_BLOCK}")
        for count, limit, unit in self._costs(self.bands) if self.sliced is self else ():
            if count > limit:
                raise ValueError(f"it is too large: {count:,} {unit}, where the limit is {limit:,}")

    def _costs(self, bands: int) -> list[tuple[int, int, str]]:
        """Returns what one of so many bands takes, as (count, limit, unit)."""
        source, window = self._lowered(bands)
        pixels, filters = prod(self.output_shape[1:]) // bands, max(self.filters, PADDED_CHANNELS)
        weights = filters * prod(window.kernel) * max(source.channels // self.groups, PADDED_CHANNELS)
        inputs = source.height * source.width * max(source.channels, PADDED_CHANNELS)
        return [
            (inputs, MAX_TENSOR_BYTES, "bytes of input"),
            (pixels * filters, MAX_TENSOR_BYTES, "bytes of output"),
            (weights, MAX_TENSOR_BYTES, "bytes of weights"),
            (self.filters, MAX_FILTERS, "filters"),
            (self.reduction, MAX_REDUCTION, "weights in a filter"),
            (pixels * weights, MAX_MACS, "MACs"),
        ]

    @cached_property
    def sliced(self) -> "Sizes":
        """Itself, or one of the equal slices of its channels that keep a filter within its limit."""
        if self.reduction > MAX_REDUCTION and not self.depthwise:
            for count in range(-(-self.reduction // SLICE_REDUCTION), MAX_BANDS + 1):
                if self.channels % count == 0:
                    return replace(self, channels=self.channels // count)
        return self

    @property
    def runs(self) -> int:
        """How many times the layer that `Row.model` makes must run, to cover every slice and band."""
        return self.channels // self.sliced.channels * self.sliced.bands

    @cached_property
    def bands(self) -> int:
        """How many equal bands of output rows it runs as. That is 1 unless it is past a limit.

        One band is simulated for them all, which keeps time and memory small.
        """
        counts = (n for n in range(1, MAX_BANDS + 1) if self.output_shape[1] % n == 0)
        fitting = [n for n in counts if all(count <= limit for count, limit, _ in self._costs(n))] or [1]
        small = (n for n in fitting if max(count for count, *_ in self._costs(n)[:2]) <= BAND_BYTES)
        return 1 if fitting[0] == 1 else next(small, fitting[-1])

    @property
    def groups(self) -> int:
        return self.channels if self.depthwise else 1

    @property
    def reduction(self) -> int:
        return prod(self.kernel) * self.channels // self.groups

    @property
    def pruned(self) -> int:
        """Each filter's zeros. Like SCALE-Sim, a short last block also keeps N."""
        kept, block = self.sparsity
        blocks, rest = divmod(self.reduction, block)
        return blocks * (block - kept) + max(rest - kept, 0)

    @property
    def output_shape(self) -> tuple[int, int, int]:
        """(filters, height, width). SCALE-Sim rounds up, so the last window may overhang the input."""
        height, width = (
            -(-(size - kernel) // stride) + 1
            for size, kernel, stride in zip((self.height, self.width), self.kernel, self.stride, strict=True)
        )
        return self.filters, height, width

    @property
    def parameters(self) -> int:
        return self.filters * self.reduction

    @property
    def macs(self) -> int:
        return prod(self.output_shape) * self.reduction

    @property
    def op(self) -> str:
        """`linear` for a matrix product: no two windows overlap, and each is whole rows of the input."""
        whole_rows = self.kernel[1] == self.width and not self.depthwise
        abutting = self.kernel[0] == self.height or self.kernel[0] == self.stride[0] == 1
        return "linear" if whole_rows and abutting else "conv"

    def lowered(self) -> tuple[TensorType, Window]:
        """The input and window of one band. A full-width kernel's columns become channels."""
        return self._lowered(self.bands)

    def _lowered(self, bands: int) -> tuple[TensorType, Window]:
        rows, columns = self.output_shape[1] // bands, self.output_shape[2]
        if self.op == "linear":
            width = max(n for n in range(1, GEMM_WIDTH + 1) if rows % n == 0)
            return TensorType(rows // width, width, self.reduction, Element.INT8), Window((1, 1))
        reach = (rows - 1) * self.stride[0] + self.kernel[0]
        height, bottom = min(reach, self.height), max(reach - self.height, 0)
        if self.kernel[1] == self.width and not self.depthwise:
            source = TensorType(height, 1, self.width * self.channels, Element.INT8)
            return source, Window((self.kernel[0], 1), (self.stride[0], 1), pads=(0, 0, bottom, 0))
        right = (columns - 1) * self.stride[1] + self.kernel[1] - self.width
        source = TensorType(height, self.width, self.channels, Element.INT8)
        return source, Window(self.kernel, self.stride, pads=(0, 0, bottom, right))


@dataclass(frozen=True)
class Row:
    """Rows of equal sizes are equal, and get the same synthetic numbers from a seed."""

    name: str = field(compare=False)  # need not be unique
    line: int = field(compare=False)
    sizes: Sizes

    def rng(self, seed: int, purpose: str) -> np.random.Generator:
        return np.random.default_rng([seed, *f"{purpose}{astuple(self.sizes)}".encode()])

    def model(self, seed: int) -> QuantisedModel:
        """Returns one layer with random weights. Only those that N:M sparsity removes are zero."""
        sizes, (source, window) = self.sizes.sliced, self.sizes.sliced.lowered()
        weight = _random_filters(sizes, self.rng(seed, "weights"))
        kept, block = sizes.sparsity
        shift = 7 + (sizes.reduction * kept // block).bit_length() // 2  # few results saturate
        bias, multiplier, shifts = (np.full(sizes.filters, value, np.int32) for value in (0, 1, shift))
        layer = IntConv(
            f"{self.name} (line {self.line})",
            (INPUT,),
            TensorType(*window.output_size(source.height, source.width), sizes.filters, Element.INT8),
            weight.reshape(sizes.filters, *window.kernel, -1),
            bias,
            multiplier,
            shifts,
            window,
            sizes.groups,
            linear=sizes.op == "linear",
            pruned=sizes.pruned,
        )
        return QuantisedModel(self.name, source, 1.0, (layer,), np.ones(sizes.filters, np.float32))

    def image(self, seed: int) -> NDArray[np.int8]:
        """Returns a random input for `model`. Cycles do not depend on it."""
        source, _ = self.sizes.sliced.lowered()
        shape = (source.height, source.width, source.channels)
        return self.rng(seed, "image").integers(-128, 128, shape, np.int8)


@dataclass(frozen=True)
class Topology:
    name: str
    rows: tuple[Row, ...]


def _random_filters(sizes: Sizes, rng: np.random.Generator) -> NDArray[np.int8]:
    """(filters, reduction). Magnitudes are uniform, so a threshold can realise any rate."""
    weight = rng.integers(-WEIGHT_LIMIT, WEIGHT_LIMIT, (sizes.filters, sizes.reduction), np.int8)
    weight += weight >= 0
    kept, block = sizes.sparsity
    if kept < block:
        whole = sizes.reduction // block * block
        for part, length in ((weight[:, :whole], block), (weight[:, whole:], sizes.reduction - whole)):
            if part.size:
                mask = np.tile(np.arange(length) < kept, (part.size // length, 1))
                part *= rng.permuted(mask, axis=1, out=mask).reshape(part.shape)
    return weight
