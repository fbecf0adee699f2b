"""An exact 8-bit matrix product on any CPU."""

from contextlib import suppress
from functools import cache, reduce

import numpy as np
import torch
from numpy.typing import NDArray

from hasi.jit import jit
from hasi.quiet import ignoring_warnings

# 512 * 255 * 128 < 2**24, so float32 holds every partial sum of this many terms exactly.
EXACT_FLOAT_TERMS = 512
FEW_PIXELS = 4  # up to here, making the weights floats takes longer than a plain loop does


def matmul(activations: NDArray, weights: NDArray[np.int8]) -> NDArray[np.int32]:
    """Multiplies int8 or uint8 (pixels, terms) by int8 (filters, terms), giving int32 (pixels, filters)."""
    left, right = _tensor(activations), _tensor(weights)
    # torch._int_mm misreads the strides of a single column.
    if left.shape[1] > 1 and has_exact_int8_kernel():
        with suppress(RuntimeError):  # a release may refuse some shapes
            return torch._int_mm(left, right.T).numpy()
    if len(left) <= FEW_PIXELS:
        return _in_a_loop(activations.astype(np.int16, order="C"), right.numpy())
    return _in_float_slices(left, right).numpy()


@cache
def has_exact_int8_kernel() -> bool:
    """Says whether PyTorch has a fast, exact int8 product here. It is private, so any failure means no.

    Without VNNI, the kernel is either a plain loop or saturates pairs of products at 16 bits.
    """
    try:
        weights = torch.full((32, 64), 127, dtype=torch.int8, device="cpu")
        return torch.cpu._is_vnni_supported() and all(
            bool(
                (
                    torch._int_mm(weights.new_full((32, 64), top, dtype=dtype), weights.T) == 64 * 127 * top
                ).all()
            )
            for dtype, top in ((torch.int8, 127), (torch.uint8, 255))
        )
    except Exception:
        return False


def _tensor(array: NDArray) -> torch.Tensor:
    if array.flags.writeable and array.flags.c_contiguous and min(array.shape) > 1:
        return torch.from_numpy(array)
    with ignoring_warnings(__name__):  # read-only arrays are fine: nothing writes to them
        return torch.from_numpy(np.ascontiguousarray(array).ravel()).view(array.shape)


def _in_float_slices(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    slices = zip(left.split(EXACT_FLOAT_TERMS, 1), right.split(EXACT_FLOAT_TERMS, 1), strict=True)
    with torch.autocast("cpu", enabled=False):  # the caller's would round the sums to 16 bits
        return reduce(torch.Tensor.add_, ((a.float() @ b.float().T).int() for a, b in slices))


@jit
def _in_a_loop(activations: NDArray[np.int16], weights: NDArray[np.int8]) -> NDArray[np.int32]:
    sums = np.empty((len(activations), len(weights)), np.int32)
    for index in range(len(weights)):
        for pixel in range(len(activations)):
            left, right, total = activations[pixel], weights[index], np.int32(0)
            for term in range(len(left)):
                total = np.int32(total + np.int32(left[term]) * np.int32(right[term]))
            sums[pixel, index] = total
    return sums
