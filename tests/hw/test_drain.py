from itertools import product

import cocotb
import numpy as np

from hasi.model.int8.arithmetic import MAX_SHIFT, MULTIPLIER_BITS, Element, requantise
from hw.rtl.drain import Drain, Requantiser
from scheduler import latency
from tests.hw.bench import bench
from tests.networks import BYTES, TINY

INT32 = np.iinfo(np.int32)
LARGEST_MULTIPLIER = (1 << MULTIPLIER_BITS) - 1


def hard_values(rng, shift):
    """(sum, multiplier): the extremes, and both sides of each half at which rounding meets saturation."""
    yield from product((INT32.min, -1, 0, 1, INT32.max), (0, 1, LARGEST_MULTIPLIER))
    exact = 1 << min(max(shift - 20, 0), MULTIPLIER_BITS - 1)
    for half, multiplier in product((-257, -255, -3, -1, 1, 253, 255, 509, 511), (exact, LARGEST_MULTIPLIER)):
        centre = (half << shift) // (2 * multiplier)
        yield from (
            (value, multiplier) for value in (centre - 1, centre, centre + 1) if abs(value) <= INT32.max
        )
    for bit in range(31):  # one stray bit anywhere above the byte must saturate
        yield int(rng.choice([-1, 1])) << bit, 1 << int(rng.integers(MULTIPLIER_BITS))


@bench(Requantiser)
async def test_every_shift_rounds_halves_up_and_saturates(unit):
    cases = [(*pair, shift) for shift in range(MAX_SHIFT + 1) for pair in hard_values(unit.rng, shift)]
    values, multipliers, shifts = unit.rng.permutation(cases).T
    biases = unit.rng.integers(np.maximum(values, 0) - INT32.max, np.minimum(values, -1) - INT32.min)
    inputs = [
        {"total": value - bias, "bias": bias, "multiplier": multiplier, "shift": shift}
        for value, bias, multiplier, shift in zip(values, biases, multipliers, shifts, strict=True)
    ]
    for element in BYTES:
        unit.set(is_signed=element is Element.INT8)
        expected = requantise(values, multipliers, shifts, element).view(np.uint8)
        np.testing.assert_array_equal(await unit.through(inputs, "result", latency.REQUANTISE), expected)


@bench(Drain, TINY)
async def test_each_row_goes_to_its_filters_word_with_its_groups_parameters(unit, hw):
    rng, columns, rows = unit.rng, hw.columns, hw.rows
    for element in Element:
        await unit.tick(layer={"conv_element": element})
        size, operations, sums, expected = element.dtype.itemsize, [], [], []
        for written in (columns, 1, columns - 1):  # three groups, back to back
            bias, multiplier, shift, word = rng.integers(
                [-9999, 1, 20, 0], [9999, 1 << 15, 24, 99], (rows, 4)
            ).T
            await unit.put("groups", {"bias": bias, "multiplier": multiplier, "shift": shift, "word": word})
            totals = rng.integers(-(1 << 16), 1 << 16, (columns, rows))
            results = requantise(totals + bias, multiplier, shift, element) if size == 1 else totals + bias
            for column, byte in product(range(columns), range(size)):
                address = 200 * column
                operation = {"address": address, "byte": byte, "writes": column < written}
                operations.append(operation | {"ends_group": (column, byte) == (columns - 1, size - 1)})
                sums.append({"sums": totals[column]})
                if column < written:
                    data = results[column].astype(np.int64) >> 8 * byte & 0xFF
                    expected.append({"addresses": (address + word + byte).tolist(), "data": data.tolist()})
        cocotb.start_soon(unit.put("drains", *operations))
        await unit.tick(latency.grid(hw))
        for column in sums:
            await unit.tick(**column)
        assert await unit.get("writes", len(expected)) == expected
        await unit.expect_silence("writes")
