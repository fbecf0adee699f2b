from itertools import product

import cocotb
import numpy as np

from hasi.model.int8.arithmetic import MAX_SHIFT, Element, requantise
from hw.rtl.layouts import Client
from hw.rtl.store_lanes import StoreLane, StoreLanes
from scheduler import latency
from tests.hw.bench import bench, word_of
from tests.networks import BYTES, TINY

EDGES = np.array([0, 1, 0x7F, 0x80, 0x81, 0xFF], np.uint8)


def edgy_bytes(rng, size):
    return np.where(rng.random(size) < 0.5, rng.choice(EDGES, size), rng.integers(0, 256, size, np.uint8))


def rescaled(pooled, residual, multipliers, shift, element):
    total = np.int64(pooled) * multipliers[0] + np.int64(residual) * multipliers[1]
    return requantise(total, 1, shift, element).view(np.uint8)


async def pool(unit, windows):
    """Sends windows of (values, inside, residual) back to back, and returns each one's result."""
    taps = [
        {"value": value, "first": index == 0, "inside": inside[index], "residual": residual}
        for values, inside, residual in windows
        for index, value in enumerate(values)
    ]
    values = [{"value": tap.pop("value")} for tap in taps]
    lag = [{}] * latency.LOOK_UP
    inputs = [early | late for early, late in zip(values + lag, lag + taps, strict=True)]
    results = await unit.through(inputs, "result", latency.STORE_LANE)
    return [results[end - 1] for end in np.cumsum([len(values) for values, _, _ in windows])]


@bench(StoreLane, TINY)
async def test_pools_and_residual_adds_of_every_signedness_and_shift(unit, hw):
    rng = unit.rng
    shifts = iter([*range(MAX_SHIFT + 1), *[15, 16, 1] * 6])
    for averages, (own, other, result), _ in product((0, 1), product(BYTES, repeat=3), range(4)):
        shift = next(shifts)
        multipliers = rng.choice([1, (1 << 15) - 1, 1 << max(min(shift, 15) - 1, 0)], 2)
        signs = {"value_signed": own, "residual_signed": other, "result_signed": result}
        settings = {name: element is Element.INT8 for name, element in signs.items()}
        unit.set(settings=settings | {"averages": averages, "multipliers": multipliers, "shift": shift})
        windows, expected = [], []
        for size in rng.integers(1, 5, 10):
            values, residual = edgy_bytes(rng, size).view(own.dtype), edgy_bytes(rng, 1).view(other.dtype)[0]
            inside = (rng.random(size) < 0.7) | (np.arange(size) == rng.integers(size))
            pooled = values[inside].sum(dtype=int) if averages else values[inside].max()
            windows.append((values, inside, residual))
            expected.append(rescaled(pooled, residual, multipliers, shift, result))
        assert await pool(unit, windows) == expected


@bench(StoreLane, TINY)
async def test_an_average_over_a_whole_tile_does_not_overflow(unit, hw):
    size, multipliers = hw.output_words, ((1 << 15) - 1, 0)
    shift = 15 + size.bit_length()
    for element, value in ((Element.UINT8, 255), (Element.INT8, -128)):
        signs = dict.fromkeys(("value_signed", "result_signed"), element is Element.INT8)
        unit.set(settings=signs | {"averages": 1, "multipliers": multipliers, "shift": shift})
        expected = rescaled(size * value, 0, multipliers, shift, element)
        assert await pool(unit, [([value] * size, [1] * size, 0)]) == [expected]


@bench(StoreLanes, TINY)
async def test_words_are_looked_up_added_and_packed_into_beats(unit, hw):
    rng, slots, multipliers = unit.rng, hw.beat_bytes // hw.rows, (9000, 12345)
    elements = {
        "pool_element": Element.INT8,
        "residual_element": Element.UINT8,
        "output_element": Element.INT8,
    }
    unit.set(layer=elements | {"table": 16, "multipliers": multipliers, "shift": 15})
    table = rng.permutation(256).astype(np.uint8)
    for entry in table:
        junk = {"client": Client.WEIGHTS, "data": 0xEE}
        await unit.put("delivery", {"client": Client.TABLE, "data": 0xAB00 | int(entry)}, junk)

    words = rng.permutation(256).reshape(-1, slots, hw.rows)
    residuals = edgy_bytes(rng, words.shape)
    spans = np.sort(rng.integers(0, hw.beat_bytes + 1, (len(words), 2)))
    taps = [
        {"inside": 1, "first": 1, "last": 1, "slot": slot, "ends_beat": slot == slots - 1}
        | {"first_byte": first, "end_byte": end}
        for (first, end), slot in product(spans, range(slots))
    ]
    cocotb.start_soon(unit.put("residuals", *map(word_of, residuals)))
    cocotb.start_soon(unit.put("taps", *taps))
    await unit.tick(latency.OUTPUT_BUFFER)
    for word in words.reshape(-1, hw.rows):
        await unit.tick(word=word)
    results = rescaled(table[words].view(np.int8), residuals, multipliers, 15, Element.INT8)
    assert await unit.get("beats", len(words)) == [
        {"data": word_of(result), "strobes": (1 << end) - (1 << first)}
        for result, (first, end) in zip(results, spans, strict=True)
    ]
