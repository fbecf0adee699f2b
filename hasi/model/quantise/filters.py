"""Float filters to int8 weights and int32 biases, such that no accumulator can overflow."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hasi.jit import jit
from hasi.model.int8.arithmetic import WEIGHT_LIMIT, Element
from hasi.model.int8.threads import in_threads
from hasi.model.ops import Floats
from hasi.model.quantise.formats import NumberFormat

ACCUMULATOR_LIMIT = 2**31 - 1
BIAS_LIMIT = 2**29  # a nearly dead filter gets coarser weights rather than a bias beyond this
LEAST_PEAK = 7  # a filter that must be coarser than this to fit its accumulator is refused

Doubles = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Filters:
    weight: NDArray[np.int8]  # (filters, kernel height, kernel width, channels)
    bias: NDArray[np.int32]
    sum_scale: Doubles  # real value of one step of each filter's sum
    pruned: NDArray[np.int32]  # each filter's float weights that are exactly 0


def quantise_filters(
    weight: Floats,
    gain: Doubles,
    offset: Doubles,
    source: NumberFormat,
    correction: ArrayLike = 0,
    least_step: ArrayLike = 0,
) -> Filters:
    """Quantises the filters `weight * gain`, with the bias `offset` and then `correction` steps more.

    A weight's step is at least `least_step`. Raises ValueError if they have no int8 form.

    The bound on a sum adds magnitudes, so it holds for every input, mask and order of summation.
    """
    finest_step = np.maximum(abs(offset) / source.scale / BIAS_LIMIT, np.maximum(least_step, 1e-30))
    largest_input, peak = 255 if source.element is Element.UINT8 else 128, np.full(len(gain), 127.0)
    while True:
        integers, steps, pruned = _round(weight, gain, finest_step)
        sum_scale = steps * source.scale
        bias = (np.rint(offset / sum_scale) + correction).astype(np.int32)
        room = (ACCUMULATOR_LIMIT - abs(bias.astype(np.int64))) // largest_input
        if weight[0].size * WEIGHT_LIMIT <= room.min():
            break
        excess = abs(integers).sum(axis=(1, 2, 3), dtype=np.int64) / room
        if excess.max() <= 1:
            break
        coarser = np.where(excess > 1, 1.02 * excess, 1)
        finest_step, peak = steps * coarser, peak / coarser
        if peak.min() < LEAST_PEAK:
            raise ValueError(f"a sum of its {weight[0].size:,} products could overflow a 32-bit accumulator")
    return Filters(integers, bias, sum_scale, pruned)


def _round(
    weight: Floats, gain: Doubles, finest_step: Doubles
) -> tuple[NDArray[np.int8], Doubles, NDArray[np.int32]]:
    """Returns channels-last int8 weights, and each filter's step size and count of float zeros."""
    filters, channels, height, width = weight.shape
    values = np.ascontiguousarray(weight, np.float32).reshape(filters, -1)
    steps, result = np.empty(filters), np.empty((filters, height * width, channels), np.int8)
    zeros = np.empty(filters, np.int32)

    def round_part(part: slice) -> None:
        _round_filters(values[part], gain[part], finest_step[part], result[part], steps[part], zeros[part])

    in_threads(round_part, *values.shape)
    if not np.isfinite(steps).all():
        raise ValueError("its weights hold NaN or infinity")
    return result.reshape(filters, height, width, channels), steps, zeros


@jit
def _round_filters(
    values: Floats,
    gain: Doubles,
    finest_step: Doubles,
    result: NDArray[np.int8],
    steps: Doubles,
    zeros: NDArray[np.int32],
) -> None:
    _, taps, channels = result.shape
    rounded = np.empty(taps * channels, np.int8)
    for index in range(len(values)):
        source = values[index]
        peak, zeros[index] = _peak_and_zeros(source)
        steps[index] = np.maximum(peak * abs(gain[index]) / WEIGHT_LIMIT, finest_step[index])
        factor = np.float32(gain[index] / steps[index] if peak > 0 else 0)
        target = result[index, 0] if taps == 1 else rounded
        for place in range(len(source)):
            target[place] = np.int32(np.rint(source[place] * factor))
        if taps > 1:
            _transpose(rounded.reshape(channels, taps), result[index])


@jit
def _peak_and_zeros(values: Floats) -> tuple[float, int]:
    """Compares bit patterns, which vectorises, and puts NaN above infinity."""
    bits, top, zeros = values.view(np.int32), np.int32(0), 0
    for place in range(len(bits)):
        magnitude = np.int32(bits[place] & np.int32(0x7FFF_FFFF))
        top = max(top, magnitude)
        zeros += magnitude == 0
    return float(np.int32(top).view(np.float32)), zeros


@jit
def _transpose(source: NDArray[np.int8], target: NDArray[np.int8]) -> None:
    for row in range(len(target)):
        for column in range(len(source)):
            target[row, column] = source[column, row]
