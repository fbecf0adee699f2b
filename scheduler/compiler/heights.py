"""Chooses the heights of a strip's tiles. A sweep does this for every layer of every design, hence Numba.

`costs` has a row for each height from 0, which stands for no tile, and the columns of `tiling.TileCycles`.
"""

import numpy as np
from numpy.typing import NDArray

from hasi.jit import jit

TRAFFIC_WEIGHT = 0.02  # of DRAM time that the array hides, so that near ties go to the leaner tiling

Costs = NDArray[np.float64]


@jit
def tune(costs: Costs, sizes: NDArray[np.int64], rows: int, repeats: int) -> tuple[float, NDArray[np.int64]]:
    """Chooses the usual, first and last tile heights by coordinate descent. Returns their cycles, and them.

    `sizes` are the heights to try, rising from 0 to the tallest.
    """
    best, least = np.zeros(3, np.int64), np.inf
    best[0] = sizes[-1]
    for which in (1, 2, 0, 1, 2, 0):
        trial, least = best.copy(), np.inf
        for index in range(len(sizes) - (which == 0)):
            trial[which] = sizes[-1 - index] if which == 0 else sizes[index]
            cycles = _estimate(costs, rows, repeats, trial[0], trial[1], trial[2])
            if cycles < least:
                least, best[which] = cycles, trial[which]
    return least, best


@jit
def _estimate(costs: Costs, rows: int, repeats: int, height: int, first: int, last: int) -> float:
    if max(first, last) > height or first + last > rows:
        return np.inf
    heights, end, left = np.zeros(rows + 4, np.int64), 2, rows  # with two idle turns at each end
    while left:
        heights[end] = first if first and end == 2 else min(height, left - last) if left > last else last
        left, end = left - heights[end], end + 1
    alone = _pipeline(costs, heights[: end + 2])
    heights[1], heights[end] = heights[end - 1], heights[2]
    return alone + (repeats - 1) * _pipeline(costs, heights[1 : end + 1])


@jit
def _pipeline(costs: Costs, heights: NDArray[np.int64]) -> float:
    """Estimates cycles, given that the next tile loads and the last is stored while the array works."""
    total = 0.0
    for index in range(1, len(heights) - 1):
        load, load_dram = costs[heights[index + 1], 0], costs[heights[index + 1], 1]
        store, store_dram = costs[heights[index - 1], 2], costs[heights[index - 1], 3]
        weight_dram, computes = costs[heights[index], 4], costs[heights[index], 5:]
        dram, turn = store_dram + weight_dram + load_dram, 0.0
        for compute in computes:
            turn += max(compute, store, load, dram) + TRAFFIC_WEIGHT * dram
        total += turn
    return total
