"""Compiled kernels for `hasi.model.integer`. They give its portable ones' results, many times faster."""

import numpy as np
from numpy.typing import NDArray

from hasi.jit import inlined, jit
from hasi.model.int8.layers import IntAdd, IntConv
from hasi.model.int8.matmul import matmul
from hasi.model.integer import Kernels


class _Compiled(Kernels):
    def product(self, activations: NDArray, weights: NDArray[np.int8]) -> NDArray[np.int32]:
        return matmul(activations, weights)

    def sparsify(self, weight: NDArray[np.int8], thresholds: NDArray[np.uint8]) -> NDArray[np.int8]:
        return _sparsified(weight, thresholds)

    def rescale(self, layer: IntConv, sums: NDArray[np.int32]) -> NDArray:
        output, rows = np.empty(sums.shape, layer.output.element.dtype), (-1, sums.shape[2])
        low = np.iinfo(output.dtype).min
        _requantise(sums.reshape(rows), layer.bias, layer.multiplier, layer.shift, low, output.reshape(rows))
        return output

    def add(self, layer: IntAdd, left: NDArray, right: NDArray) -> NDArray:
        output = np.empty(left.shape, layer.output.element.dtype)
        low = np.iinfo(output.dtype).min
        _add(left.ravel(), right.ravel(), *layer.multipliers, layer.shift, low, output.ravel())
        return output


FAST = _Compiled()


@jit
def _sparsified(weight: NDArray[np.int8], thresholds: NDArray[np.uint8]) -> NDArray[np.int8]:
    kept = np.empty_like(weight)
    for index in range(len(weight)):
        source, target, least = weight[index].ravel(), kept[index].ravel(), thresholds[index]
        for place in range(len(source)):
            target[place] = source[place] if np.uint8(abs(source[place])) >= least else 0
    return kept


@inlined
def rounded_byte(value: int, shift: int, low: int) -> int:
    """Divides by `2**shift`, rounding halves up, and saturates to the 256 values from `low`."""
    return min(max(value + (1 << shift >> 1) >> shift, low), low + 255)


@jit
def _requantise(
    sums: NDArray, bias: NDArray, multiplier: NDArray, shift: NDArray, low: int, output: NDArray
) -> None:
    for pixel in range(len(sums)):
        for index in range(len(bias)):
            total = sums[pixel, index] + bias[index]
            output[pixel, index] = rounded_byte(total * multiplier[index], shift[index], low)


@jit
def _add(left: NDArray, right: NDArray, own: int, other: int, shift: int, low: int, output: NDArray) -> None:
    for index in range(len(output)):
        output[index] = rounded_byte(left[index] * own + right[index] * other, shift, low)
