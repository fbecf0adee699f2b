"""The grid, and alone its two parts: a staging window, and a pair of elements with their MUXes."""

from dataclasses import replace
from itertools import product

import cocotb
import numpy as np

from hasi.model.int8.arithmetic import WEIGHT_LIMIT, Element
from hw.rtl.element import ElementPair
from hw.rtl.grid import Grid
from hw.rtl.staging import Staging
from scheduler import latency
from scheduler.hardware import MUX_PATTERNS, STAGING_ENTRIES
from tests.hw.bench import bench, word_of
from tests.networks import BYTES, TINY

# The presets' element, with the longest adder tree and the deepest window.
WIDE = replace(TINY, name="wide", columns=2, lanes=16, mux=MUX_PATTERNS["depth6"])


def extremes(element):
    limits = np.iinfo(element.dtype)
    return limits.min, limits.max


def pairs_of(low, high):
    """Two columns' words as the window holds them: a negative low half borrows from the high."""
    return [{"low": a, "high": b - (a < 0)} for a, b in zip(low.tolist(), high.tolist(), strict=True)]


def selected(hw, words, selects):
    """What each lane reads from `words[..., step, lane]`."""
    steps, offsets = np.array(hw.mux)[selects].T
    return words[..., steps, (np.arange(hw.lanes) + offsets) % hw.lanes]


def lane_steps(weights, selects):
    return [{"weight": weight, "select": select} for weight, select in zip(weights, selects, strict=True)]


@bench(Staging, WIDE)
async def test_the_window_shows_the_ring_from_any_word(unit, hw):
    size = STAGING_ENTRIES * hw.refill_words
    for element in BYTES:
        least, most = extremes(element)
        words = unit.rng.integers(least, most + 1, (2, size, hw.lanes))
        words[:, 0, :4] = np.transpose(list(product((least, most), repeat=2)))
        for tail, (low, high) in enumerate(words.reshape(2, STAGING_ENTRIES, -1).swapaxes(0, 1)):
            unit.set(is_signed=element is Element.INT8)
            await unit.pulse(put=1, tail=tail, low=word_of(low), high=word_of(high))
        windows = await unit.through([{"head": head} for head in range(size)], "window", 1)
        for head, window in enumerate(windows):
            assert window == [pairs_of(*words[:, (head + step) % size]) for step in range(hw.depth)]


@bench(ElementPair, WIDE)
async def test_one_multiplier_serves_two_columns_at_their_extremes(unit, hw):
    rng, shape, lag = unit.rng, (2, hw.depth, hw.lanes), latency.element(hw)
    corners = [pair for element in BYTES for pair in product((*extremes(element), 0, 1), repeat=2)]
    cases = [
        (np.broadcast_to(np.reshape(pair, (2, 1, 1)), shape), np.full(hw.lanes, weight))
        for pair, weight in product([*corners, (-1, -128)], (-WEIGHT_LIMIT, -1, WEIGHT_LIMIT))
    ]
    for least, most in [extremes(element) for element in BYTES] * 20:
        cases.append((rng.integers(least, most + 1, shape), rng.integers(-127, 128, hw.lanes)))
    await unit.pulse(clear=1)
    for words, weights in cases:
        selects, repeats = rng.integers(len(hw.mux), size=hw.lanes), int(rng.integers(3))
        window = [pairs_of(*words[:, step]) for step in range(hw.depth)]
        await unit.tick(lag, window=window, step=lane_steps(weights, selects))
        await unit.tick(repeats, add=1)
        await unit.pulse(add=1, finish=1, clear=1)
        chain = await unit.through([{"shift": 1, "next_result": -7}, {}, {"shift": 0}], "result", 0)
        assert chain == [*(repeats + 1) * (selected(hw, words, selects) @ weights), -7]


async def reduce(unit, hw, words, draw_weights):
    """Stages `words[column, step, lane]` and takes random steps over them. Returns (sums, expected)."""
    rng, length = unit.rng, words.shape[1]
    entries = words.reshape(hw.columns, -1, hw.entry_bytes).swapaxes(0, 1)
    await unit.put("entries", *([word_of(column) for column in entry] for entry in entries), gaps=0.2)
    head, expected = 0, np.zeros((hw.columns, hw.rows), int)

    async def supply(step):
        await unit.tick(latency.STEP)
        unit.set(step=step)

    while head < length:
        options = [index for index, (step, _) in enumerate(hw.mux) if head + step < length]
        weights, selects = draw_weights((hw.rows, hw.lanes)), rng.choice(options, (hw.rows, hw.lanes))
        for row in range(hw.rows):
            expected[:, row] += selected(hw, words[:, head:], selects[row]) @ weights[row]
        advance = min(int(rng.integers(1, hw.depth + 1)), length - head)
        head += advance
        await unit.tick(int(rng.integers(2)))
        cocotb.start_soon(supply([lane_steps(*row) for row in zip(weights, selects, strict=True)]))
        await unit.put("issue", {"advance": advance, "last": head == length})
    await unit.tick(latency.grid(hw) - 1)
    sums = await unit.through([{"shift": 1}] * hw.columns, "sums", 0)
    unit.set(shift=0)
    return sums, expected.tolist()


@bench(Grid, TINY, WIDE)
async def test_sums_are_dot_products_of_what_the_selects_name(unit, hw):
    rng, shape = unit.rng, (hw.columns, 7 * hw.refill_words, hw.lanes)
    await unit.tick()
    for element in BYTES:
        await unit.tick(2, layer={"input_element": element})
        least, most = extremes(element)
        cases = [
            (np.full(shape, value), lambda size, weight=weight: np.full(size, weight))
            for value, weight in product((least, most), (-WEIGHT_LIMIT, WEIGHT_LIMIT))
        ]
        cases += [
            (rng.integers(least, most + 1, shape), lambda size: rng.integers(-127, 128, size))
            for _ in range(4)
        ]
        for words, draw_weights in cases:
            sums, expected = await reduce(unit, hw, words, draw_weights)
            assert sums == expected
