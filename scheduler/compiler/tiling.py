"""Cuts a stage into tiles that fit the buffers, choosing among the cuts by an estimate of their cycles.

A layer starts and ends with an idle array, so a short first tile and a short last tile often pay;
but every tile streams its filters from DRAM again.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scheduler.compiler.geometry import Geometry, ceil_div
from scheduler.hardware import Hardware

CHOICES = 3  # of slice sizes and of widths, from the largest that fits
SLICE_PENALTY = 1.03  # for each halving: fewer filters to group from make noisy passes slower
SPEED_UPS = (1.0, 1.6)  # one tiling serves the dense pass and the noisy ones


@dataclass(frozen=True)
class Tiling:
    """Sizes count output pixels, after pooling."""

    geometry: Geometry
    hardware: Hardware
    slice_groups: int  # filter groups in a tile
    width: int
    height: int
    first_height: int = 0  # of a shorter first and last row of tiles; 0 for none
    last_height: int = 0

    @property
    def repeats(self) -> int:
        """Times that the tiles of `heights` recur."""
        return len(self.widths) * len(self.slices) * self.geometry.y.lattices * self.geometry.x.lattices

    @property
    def heights(self) -> list[int]:
        middle = self.geometry.y.outputs - self.first_height - self.last_height
        return [h for h in (self.first_height, *_cut(middle, self.height), self.last_height) if h]

    @property
    def widths(self) -> list[int]:
        return _cut(self.geometry.x.outputs, self.width)

    @property
    def slices(self) -> list[int]:
        return _cut(self.geometry.groups, self.slice_groups)

    @cached_property
    def loaded_channels(self) -> int:
        channels = self.geometry.channels
        return (
            min(channels, self.slice_groups * self.hardware.rows) if self.geometry.channelwise else channels
        )

    @property
    def pixel_beats(self) -> int:
        return ceil_div(self.loaded_channels, self.hardware.beat_bytes)

    @property
    def pixel_entries(self) -> int:
        return ceil_div(self.loaded_channels, self.hardware.entry_bytes)

    @property
    def pixel_words(self) -> int:
        return self.slice_groups * self.geometry.result_words

    @cached_property
    def pitch(self) -> int:
        """Width of the pixel grid, on which results and each stride phase of the input both lie."""
        x = self.geometry.x
        results = x.pool.most(self.width)
        return max(results, ceil_div(x.conv.most(results), x.conv.stride))

    @property
    def plane(self) -> int:
        """Input-buffer positions that one stride phase takes."""
        y = self.geometry.y
        return ceil_div(y.conv.most(y.pool.most(self.height)), y.conv.stride) * self.pitch

    @property
    def positions(self) -> int:
        """Input-buffer positions that one entry of every pixel takes."""
        return self.plane * self.geometry.y.conv.stride * self.geometry.x.conv.stride

    @property
    def shortage(self) -> str | None:
        """The hardware field that is too small for this tiling."""
        geometry, hardware = self.geometry, self.hardware
        pixels = (geometry.y.pool.most(self.height) - 1) * self.pitch + geometry.x.pool.most(self.width)
        if self.positions * self.pixel_entries > hardware.bank_entries * hardware.banks:
            return "input_buffer_bytes"
        if pixels * self.pixel_words > hardware.output_words:
            return "output_buffer_bytes"
        # A reduction longer than the weight buffer streams through it, so it cannot be replayed.
        if geometry.steps(hardware) > hardware.weight_buffer_steps and pixels > hardware.columns:
            return "weight_buffer_steps"
        return None


def smallest_tiling(geometry: Geometry, hardware: Hardware) -> Tiling:
    return Tiling(geometry, hardware, min(_slice_sizes(geometry, hardware)), 1, 1)


def essentials(hardware: Hardware) -> Hardware:
    """Resets all that tiling ignores, so that designs which differ only there share a search."""
    ignored = ("name", "mux", "outstanding_bursts", "board")
    return replace(hardware, **{field: getattr(Hardware, field) for field in ignored})


@lru_cache(maxsize=4096)
def choose_tiling(geometry: Geometry, hardware: Hardware) -> Tiling:
    """Returns the cheapest tiling found. `smallest_tiling` must fit."""
    starts = (Tiling(geometry, hardware, size, 1, 1) for size in _slice_sizes(geometry, hardware))
    candidates = []
    for halvings, start in enumerate(islice((s for s in starts if not s.shortage), CHOICES)):
        for tallest in islice(_widths(start), CHOICES):
            cycles, tiling = _tune_heights(tallest)
            candidates.append((cycles * SLICE_PENALTY**halvings, tiling))
    return min(candidates, key=lambda candidate: candidate[0])[1]


def _cut(total: int, size: int) -> list[int]:
    return [min(size, total - start) for start in range(0, total, size)]


def _slice_sizes(geometry: Geometry, hardware: Hardware) -> Iterator[int]:
    """Lists slice sizes, from all groups down by halves. A slice ends on a beat of the output."""
    unit, size = hardware.beat_bytes // hardware.rows, geometry.groups
    yield size
    while size > unit:
        size = ceil_div(size, 2 * unit) * unit
        yield size


def _largest(tiling: Tiling, field: str, limit: int) -> int:
    def too_large(value: int) -> bool:
        return replace(tiling, **{field: value}).shortage is not None  # type: ignore[arg-type]

    return bisect_left(range(1, limit), True, key=too_large) if too_large(limit) else limit


def _widths(start: Tiling) -> Iterator[Tiling]:
    """Lists ever narrower strips of about equal width, each as tall as fits."""
    geometry = start.geometry
    limit = _largest(start, "width", geometry.x.outputs)
    while limit:
        strip = replace(start, width=ceil_div(geometry.x.outputs, ceil_div(geometry.x.outputs, limit)))
        yield replace(strip, height=_largest(strip, "height", geometry.y.outputs))
        limit = ceil_div(strip.width, 2) if strip.width > 1 else 0


def _tune_heights(tallest: Tiling) -> tuple[float, Tiling]:
    from scheduler.compiler.heights import tune  # it needs Numba, which a board does not have

    limit = tallest.height
    sizes = sorted({min(limit, n) for n in (0, 1, 2, 3, 4, 6, 8, 12, 16, limit // 2 + 1, limit)})
    costs = np.zeros((limit + 1, len(TileCycles._fields) - 1 + len(SPEED_UPS)))
    costs[1:] = np.vstack(tile_cycles(tallest, np.arange(1, limit + 1), SPEED_UPS)).T
    cycles, best = tune(costs, np.array(sizes), tallest.geometry.y.outputs, tallest.repeats)
    height, first, last = best.tolist()
    return cycles, replace(tallest, height=height, first_height=first, last_height=last)


class TileCycles(NamedTuple):
    """For each of several tiles: how long each unit works on it, and how long it holds DRAM."""

    load: NDArray
    load_dram: NDArray
    store: NDArray
    store_dram: NDArray
    weight_dram: NDArray
    compute: NDArray  # (speed-ups, tiles)


def tile_cycles(tiling: Tiling, heights: NDArray[np.int64], speed_ups: tuple[float, ...]) -> TileCycles:
    geometry, hardware = tiling.geometry, tiling.hardware
    y, x, steps = geometry.y, geometry.x, geometry.steps(hardware)
    beat = max(1.0, hardware.beat_bytes / hardware.dram_bytes_per_cycle)
    results, columns = y.pool.each_most(heights), x.pool.most(tiling.width)
    loaded = y.conv.each_most(results) * (x.conv.most(columns) * tiling.pixel_beats)
    replays = -(-((results - 1) * tiling.pitch + columns) // hardware.columns)
    drain, taken = hardware.columns * geometry.result_words, steps / np.array(speed_ups)[:, None]
    outputs = heights * tiling.width
    stored = outputs * ceil_div(tiling.pixel_words * hardware.rows, hardware.beat_bytes)
    return TileCycles(
        load=loaded * (hardware.ports // hardware.refill_words) + 2 * hardware.dram_latency_cycles,
        load_dram=loaded * beat,
        store=outputs * (tiling.pixel_words * y.pool.kernel * x.pool.kernel),
        store_dram=stored * beat * (1 + geometry.residual),
        weight_dram=np.full(len(heights), tiling.slice_groups * (steps + 1) * hardware.step_beats * beat),
        compute=tiling.slice_groups
        * np.maximum(replays * np.maximum(taken, drain), taken * hardware.generator_cycles),
    )
