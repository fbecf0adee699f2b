"""The MUX signal generator: how far the staging window advances at each step of a filter group."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from hasi.jit import inlined, jit
from scheduler.hardware import Hardware

Words = NDArray[np.uint64]


def schedule(weights: NDArray[np.int8], members: NDArray[np.int64], hardware: Hardware) -> NDArray[np.uint8]:
    """(groups, steps): each group's advances, then zeros. `members` picks each row's filter in `weights`."""
    bits = np.packbits(weights.view(np.uint8), axis=1, bitorder="little")
    masks = (np.pad(bits, ((0, 0), (0, -bits.shape[1] % 8))) if bits.shape[1] % 8 else bits).view(np.uint64)
    advances = np.zeros((len(members), weights.shape[1] // hardware.lanes), np.uint8)
    _schedule(masks, members, hardware.lanes, hardware.depth, _options(hardware), advances)
    return advances


_OPTION = np.dtype([("step", "i8"), ("aside", "u8"), ("back", "u8"), ("inner", "u8")])


@lru_cache(maxsize=1)
def _options(hardware: Hardware) -> NDArray:
    """Returns the MUX options after the first, for words that hold the masks of several rows side by side.

    Lanes in `inner` take from `aside` lanes above them. The others wrap around, to `back` lanes below.
    """
    lanes, options = hardware.lanes, []
    for step, offset in hardware.mux[1:]:
        aside = offset % lanes
        inner = sum(((1 << lanes - aside) - 1) << start for start in range(0, 64, lanes))
        options.append((step, aside, (lanes - aside) % lanes, inner))
    return np.array(options, _OPTION)


@jit
def _schedule(
    masks: Words, members: NDArray, lanes: int, depth: int, options: NDArray, advances: NDArray[np.uint8]
) -> None:
    steps = advances.shape[1]
    pending = np.empty((steps + depth, -(-members.shape[1] * lanes // 64)), np.uint64)
    for group in range(len(members)):
        _side_by_side(masks, members[group], lanes, steps, pending)
        head = count = 0
        while head < steps:
            advance = min(_step(pending, head, depth, options), steps - head)
            advances[group, count] = advance
            head, count = head + advance, count + 1


@jit
def _side_by_side(masks: Words, rows: NDArray, lanes: int, steps: int, pending: Words) -> None:
    pending[:] = 0
    word_mask = ~np.uint64(0) >> np.uint64(64 - lanes)
    for row in range(len(rows)):
        source, word, place = masks[rows[row]], np.uint64(row * lanes // 64), np.uint64(row * lanes % 64)
        for step in range(steps):
            bit = np.uint64(step * lanes)
            pending[step, word] |= (source[bit >> np.uint64(6)] >> (bit & np.uint64(63)) & word_mask) << place


@inlined
def _step(pending: Words, head: int, depth: int, options: NDArray) -> int:
    """Gives each idle lane the first weight that its options reach. Returns the words now used up."""
    for word in range(pending.shape[1]):
        idle = ~pending[np.uint64(head), word]
        for index in range(len(options)):
            option = options[index]
            step = np.uint64(head + option.step)
            weights = pending[step, word]
            above = weights >> option.aside & option.inner & idle
            below = weights << option.back & ~option.inner & idle
            pending[step, word] = weights ^ (above << option.aside | below >> option.back)
            idle ^= above | below
    for advance in range(1, depth):
        for word in range(pending.shape[1]):
            if pending[np.uint64(head + advance), word]:
                return advance
    return depth
