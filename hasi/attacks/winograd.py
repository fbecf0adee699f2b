"""3x3 convolutions in float32 with a quarter of the products: Winograd's F(4x4, 3x3).

Each 6x6 tile of the input, and each filter, is taken to 36 points. There a convolution is one matrix product
for each point, and the products give a 4x4 tile of the output. See Lavin and Gray, 2016.
"""

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

from hasi.attacks.shortcut import Layer, differentiable
from hasi.model import ops

Floats = NDArray[np.float32]

TILE, SPAN = 4, 6  # the sides of an output tile, and of the input that it reads
FEWEST_CHANNELS, SHORTEST_SIDE = 64, 12  # below these, the transforms cost more than they save
MOST_THREADS = 4  # the transforms run on one, so with more, PyTorch's own convolution catches up
BLOCK = 384  # tiles in each product: enough to repay reading the filters, and few enough to stay in cache

# Toom-Cook's matrices: evaluate at five points and at infinity, multiply, and interpolate.
_POINTS = np.array([0, 1, -1, 2, -0.5])


def _evaluation(terms: int) -> NDArray[np.float64]:
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


_FILTER = torch.tensor(_evaluation(3), dtype=torch.float32)
_INPUT = np.linalg.inv(_evaluation(SPAN)).T.astype(np.float32, order="C")
_OUTPUT = _evaluation(TILE).T.astype(np.float32, order="C")


def layer(op: ops.Op, shape: tuple[int, ...]) -> Layer | None:
    """None where this would not be faster. `shape` is the output's."""
    match op:
        case ops.Conv(weight, bias, ops.Window((3, 3), (1, 1), (1, 1), (1, 1, 1, 1)), 1) if (
            min(weight.shape[:2]) >= FEWEST_CHANNELS
            and min(shape[1:]) >= SHORTEST_SIDE
            and torch.get_num_threads() <= MOST_THREADS
        ):
            filters = torch.from_numpy(weight)
            backward = _Filters(filters.transpose(0, 1).flip(2, 3), np.zeros(weight.shape[1], np.float32))
            return differentiable(_Filters(filters, bias), lambda gradient, _: backward(gradient))
    return None


class _Filters:
    def __init__(self, weight: Tensor, bias: Floats) -> None:
        points = torch.kron(_FILTER, _FILTER) @ weight.permute(2, 3, 1, 0).reshape(9, -1)
        self._points, self._bias = points.view(SPAN * SPAN, weight.shape[1], -1), bias

    def __call__(self, batch: Tensor) -> Tensor:
        images = batch.detach().permute(0, 2, 3, 1).contiguous()
        (count, height, width, channels), filters = images.shape, len(self._bias)
        output = images.new_empty(count, height, width, filters)
        strips, across = count * -(-height // TILE), -(-width // TILE)  # a strip is a row of tiles
        for block in np.array_split(range(strips), np.clip(strips * across // BLOCK, 1, strips)):
            points = images.new_empty(len(block) * across, SPAN * SPAN, channels)
            _to_points(images.numpy(), block, points.numpy().ravel())
            products = torch.bmm(points.transpose(0, 1), self._points)
            _from_points(products.numpy().ravel(), self._bias, block, output.numpy())
        return output.permute(0, 3, 1, 2)


@njit(inline="always", fastmath=True)
def _mix(
    weights: Floats, source: Floats, start: int, stride: int, target: Floats, at: int, count: int
) -> None:
    """Stores the weighted sum of six runs of `source`. Unsigned indices let the loop be vectorised."""
    a, b, c, d, e, f = weights[0], weights[1], weights[2], weights[3], weights[4], weights[5]
    first, step, place = np.uint64(start), np.uint64(stride), np.uint64(at)
    for index in range(np.uint64(count)):
        i = first + index
        j = i + step + step + step
        upper = a * source[i] + b * source[i + step] + c * source[i + step + step]
        target[place + index] = upper + d * source[j] + e * source[j + step] + f * source[j + step + step]


@njit(cache=True, fastmath=True)
def _to_points(images: Floats, strips: NDArray[np.int64], points: Floats) -> None:
    """Fills `points`, which is (tiles, 36, channels) made flat."""
    _, height, width, channels = images.shape
    down, across = -(-height // TILE), -(-width // TILE)
    length = (across * TILE + 2) * channels
    rows, mixed = np.zeros(SPAN * length, np.float32), np.empty(length, np.float32)
    for done, strip in enumerate(strips):
        for row in range(SPAN):
            y, inside = strip % down * TILE + row - 1, rows[row * length + channels :][: width * channels]
            if 0 <= y < height:
                pixels = images[strip // down, y].ravel()
                for index in range(len(inside)):
                    inside[index] = pixels[index]
            else:
                inside[:] = 0
        for row in range(SPAN):
            _mix(_INPUT[row], rows, 0, length, mixed, 0, length)
            for tile in range(across):
                for column in range(SPAN):
                    at = (((done * across + tile) * SPAN + row) * SPAN + column) * channels
                    _mix(_INPUT[column], mixed, tile * TILE * channels, channels, points, at, channels)


@njit(cache=True, fastmath=True)
def _from_points(products: Floats, bias: Floats, strips: NDArray[np.int64], images: Floats) -> None:
    """Fills these strips of `images` from `products`, which is (36, tiles, filters) made flat."""
    _, height, width, filters = images.shape
    down, across = -(-height // TILE), -(-width // TILE)
    plane, length = len(products) // (SPAN * SPAN), across * filters
    mixed = np.empty(SPAN * length, np.float32)
    for done, strip in enumerate(strips):
        top = strip % down * TILE
        for row in range(min(TILE, height - top)):
            for column in range(SPAN):
                start = column * plane + done * length
                _mix(_OUTPUT[row], products, start, SPAN * plane, mixed, column * length, length)
            pixels = images[strip // down, top + row].ravel()
            for tile in range(across):  # the point at 1 has a weight of 1 in every column
                for index in range(filters):
                    mixed[np.uint64(length + tile * filters + index)] += bias[index]
            for x in range(width):
                _mix(_OUTPUT[x % TILE], mixed, x // TILE * filters, length, pixels, x * filters, filters)
