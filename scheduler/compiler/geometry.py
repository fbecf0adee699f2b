"""A stage's sizes in the accelerator's units: words, entries, beats and filter groups."""

from dataclasses import dataclass, replace
from math import gcd

import numpy as np
from numpy.typing import NDArray

from hasi.model.ops import Window
from scheduler.compiler.lowering import Stage
from scheduler.hardware import Hardware


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


@dataclass(frozen=True)
class Sliding:
    """A window along one axis of an input of `size` pixels."""

    size: int
    kernel: int
    stride: int
    dilation: int
    pad: int  # before the first pixel

    @classmethod
    def along(cls, axis: int, window: Window, size: int) -> "Sliding":
        return cls(size, window.kernel[axis], window.stride[axis], window.dilation[axis], window.pads[axis])

    def reach(self, outputs: int) -> int:
        """Pixels, padding included, that a run of outputs reads."""
        return (outputs - 1) * self.stride + (self.kernel - 1) * self.dilation + 1

    def most(self, outputs: int) -> int:
        """Returns the most real pixels that any run of outputs reads."""
        return min(self.reach(outputs), self.size)

    def each_most(self, outputs: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.minimum(outputs * self.stride + self.reach(0), self.size)

    def inputs(self, start: int, outputs: int) -> tuple[int, int, int]:
        """Returns the first real pixel, the count (at least 1), and the first tap's offset from it."""
        origin = start * self.stride - self.pad
        first = min(max(origin, 0), self.size - 1)
        return first, max(1, min(origin + self.reach(outputs), self.size) - first), origin - first


@dataclass(frozen=True)
class Axis:
    """One axis of a stage, from input pixels through convolution results to pooled outputs."""

    conv: Sliding
    pool: Sliding
    outputs: int
    skip: int  # the loader takes every `skip`-th pixel: a 1-wide kernel never reads the others
    dilated: Sliding | None = None  # the real window, when `conv` and `outputs` are those of one lattice
    all_outputs: int = 0  # of all the lattices together

    @property
    def lattices(self) -> int:
        """Outputs this far apart share their taps' spacing, so they need only every `skip`-th input."""
        return self.skip // gcd(self.skip, self.dilated.stride) if self.dilated else 1

    def lattice(self, first_output: int) -> tuple[Sliding, int, int]:
        """Returns one lattice's window, its first input pixel, and how many outputs it has."""
        if not self.dilated:
            return self.conv, 0, self.outputs
        origin, first_input = divmod(first_output * self.dilated.stride - self.dilated.pad, self.skip)
        outputs = ceil_div(self.all_outputs - first_output, self.lattices)
        if first_input >= self.dilated.size:  # every tap is padding
            return replace(self.conv, size=1, pad=self.conv.reach(self.outputs)), 0, outputs
        size = ceil_div(self.dilated.size - first_input, self.skip)
        return replace(self.conv, size=size, pad=-origin), first_input, outputs


@dataclass(frozen=True)
class Geometry:
    """All that decides a stage's tiling. Stages of equal geometry share one search."""

    y: Axis
    x: Axis
    filters: int
    lead: int  # empty filter slots before the first, so that slot 0 starts a beat of the output
    groups: int
    channels: int  # of the input, in whole groups
    tap_entries: int
    result_words: int  # output-buffer words for one group's results at one pixel
    channelwise: bool  # filter f reads only channel f, so a slice of filters needs just that slice of input
    residual: bool

    @property
    def taps(self) -> int:
        return self.y.conv.kernel * self.x.conv.kernel

    def steps(self, hardware: Hardware) -> int:
        return self.taps * self.tap_entries * hardware.refill_words


def geometry_of(stage: Stage, hardware: Hardware) -> Geometry:
    conv = stage.conv
    first, end = _entry_ranges(stage, hardware)
    lead = stage.channel_offset % hardware.beat_bytes
    own_channels = conv.groups == len(conv.weight) == stage.source.channels and stage.selected is None
    return Geometry(
        y=_axis(stage, 0),
        x=_axis(stage, 1),
        filters=len(conv.weight),
        lead=lead,
        groups=len(first),
        channels=_padded_channels(stage, hardware),
        tap_entries=int((end - first).max()),
        result_words=conv.output.element.dtype.itemsize,
        channelwise=own_channels and lead == 0,
        residual=stage.residual is not None,
    )


def first_entries(stage: Stage, hardware: Hardware) -> NDArray[np.int64]:
    """Returns where each group's channel range starts. All ranges are as long as the longest."""
    first, end = _entry_ranges(stage, hardware)
    entries = ceil_div(_padded_channels(stage, hardware), hardware.entry_bytes)
    return np.minimum(first, entries - (end - first).max())


def _padded_channels(stage: Stage, hardware: Hardware) -> int:
    return ceil_div(stage.source.channels, hardware.rows) * hardware.rows


def _entry_ranges(stage: Stage, hardware: Hardware) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    firsts, channels = stage.first_channels, stage.conv.weight.shape[3]
    starts = np.arange(-(stage.channel_offset % hardware.beat_bytes), len(firsts), hardware.rows).clip(0)
    low, high = np.minimum.reduceat(firsts, starts), np.maximum.reduceat(firsts, starts)
    return low // hardware.entry_bytes, -(-(high + channels) // hardware.entry_bytes)


def _axis(stage: Stage, axis: int) -> Axis:
    source, results, outputs = (
        (tensor.height, tensor.width)[axis]
        for tensor in (stage.source, stage.conv.output, (stage.pool or stage.conv).output)
    )
    conv, skip = Sliding.along(axis, stage.conv.window, source), 1
    if stage.interleaved and conv.kernel > 1 and conv.dilation > 1:
        common = gcd(conv.stride, conv.dilation)
        most = ceil_div(outputs, conv.dilation // common)
        plain = Sliding(ceil_div(source, conv.dilation), conv.kernel, conv.stride // common, 1, 0)
        return Axis(plain, Sliding(most, 1, 1, 1, 0), most, conv.dilation, conv, outputs)
    if conv.kernel == 1 and conv.pad == 0:
        conv, skip = Sliding(ceil_div(source, conv.stride), 1, 1, 1, 0), conv.stride
    return Axis(conv, Sliding.along(axis, stage.pool_window, results), outputs, skip)
