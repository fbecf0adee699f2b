"""Packed weights for a pruned layer, made offline.

Whole filters cost the same DRAM time however many of their weights are 0. A stream of masks and weights is
shorter, but fixes which filters share a group. The comparator sparsifies either kind, so noisy passes use it
too.
"""

import numpy as np
from numpy.typing import NDArray

from scheduler.compiler.lowering import Stage
from scheduler.compiler.tiling import Tiling, tile_cycles
from scheduler.program.format import MASKS_PER_BEAT
from scheduler.program.image import Bytes
from scheduler.program.plan import Streams
from scheduler.runtime.grouping import group_filters

LEAST_GAIN = 1.1  # in estimated cycles
SKIPPED_ZEROS = 0.8  # about this share of a group's zeros costs the array no step


def streams_pay(stage: Stage, tiling: Tiling) -> bool:
    geometry, hardware = tiling.geometry, tiling.hardware
    places = geometry.groups * hardware.rows * geometry.steps(hardware) * hardware.lanes
    only_copies = not stage.macs and geometry.taps == 1
    if only_copies or _gain(tiling, 0) < LEAST_GAIN:  # no need to read the weights
        return False
    return _gain(tiling, np.count_nonzero(stage.conv.weight) / places) >= LEAST_GAIN


def _gain(tiling: Tiling, density: float) -> float:
    """Returns the estimated cycles with whole filters over those with streams."""
    hardware, masks = tiling.hardware, 1 / MASKS_PER_BEAT
    speed_up = min(hardware.refill_words, hardware.depth, 1 / (1 - SKIPPED_ZEROS * (1 - density)))
    unpack = tiling.slice_groups * tiling.geometry.steps(hardware) * hardware.step_beats
    tiles = tile_cycles(tiling, np.array(tiling.heights), (speed_up,))
    others = np.max([tiles.compute[0], tiles.load, tiles.store], axis=0)
    dram = tiles.load_dram + tiles.store_dram
    whole = np.maximum(others.clip(unpack), dram + tiles.weight_dram)
    packed = np.maximum(others.clip(unpack * (1 + masks)), dram + tiles.weight_dram * (density + masks))
    alone = tiles.load[0] + tiles.store[-1]  # the first load and the last store overlap with nothing
    return float((tiling.repeats * whole.sum() + alone) / (tiling.repeats * packed.sum() + alone))


def make_streams(
    stage: Stage,
    tiling: Tiling,
    whole: Bytes,
    starts: NDArray[np.int64],
    first_positions: NDArray,
    address: int,
) -> tuple[Streams, Bytes]:
    """Returns the streams and their DRAM image, for `address`.

    `starts` are the filters' first beats in `whole`.
    """
    from scheduler.program.masks import pack  # it needs Numba, which a board does not have

    geometry, hardware = tiling.geometry, tiling.hardware
    active = np.zeros((geometry.groups, hardware.rows), np.int64)
    active.reshape(-1)[geometry.lead :][: geometry.filters] = list(map(np.count_nonzero, stage.conv.weight))
    tiles = np.arange(geometry.groups) // tiling.slice_groups
    order = group_filters(active, (tiles << 32) + first_positions)
    filters = np.take_along_axis(starts.reshape(order.shape), order, axis=0)
    image, firsts, beats = pack(
        whole.ravel(), filters, geometry.steps(hardware), np.ones(order.shape, np.uint8), hardware
    )
    return Streams(order, address + firsts, beats), image
