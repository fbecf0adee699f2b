"""What a layer computes. Timing never depends on activations, so this runs in bulk, a tile at a time.

Every address comes from the instruction fields that the RTL uses.
"""

from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from hasi.jit import inlined, jit
from hasi.model.int8.arithmetic import Element
from hasi.model.int8.kernels import rounded_byte
from hasi.model.int8.matmul import matmul
from scheduler.program.image import Bytes
from sim.decode import FilterSet, Layer
from sim.records import Record, kernel

INT8, INT32 = int(Element.INT8), int(Element.INT32)
BLOCK_BYTES = 1 << 20  # of gathered activations, so that they are still in the cache when multiplied
WEIGHT_BYTES = 3 << 20  # held at a time


def run_layer(layer: Layer, hardware: Record, memory: Bytes, start: int) -> None:
    """Computes one layer's values. `memory` is the activations section as beats, and `start` its address."""
    settings = layer.settings
    reduction = int(settings["steps"] * hardware["lanes"])
    block = max(64, BLOCK_BYTES // reduction)
    patches = np.empty((min(block, layer.tiles["pixels"].max()), reduction), np.uint8)
    activations = patches.view(Element(settings["input_element"]).dtype)
    positions = settings["plane"][0] * settings["stride"][0]
    inputs = np.empty((positions, settings["pixel_beats"] * hardware["beat_bytes"]), np.uint8)
    batch_filters, batch = max(1, WEIGHT_BYTES // reduction), lru_cache(maxsize=1)(_batch)
    for tile, index in zip(layer.tiles, layer.tile_sets, strict=True):
        filters, pixels = layer.filter_sets[index], int(tile["pixels"])
        _load(settings, tile, memory, start, inputs)
        results = np.empty((pixels, settings["pixel_words"] * hardware["rows"]), np.uint8)
        for lowest in range(0, len(filters.parameters), batch_filters):
            for first, entry, weights, parameters in batch(filters, lowest, batch_filters):
                for pixel in range(0, pixels, block):
                    count = min(block, pixels - pixel)
                    _gather(settings, tile, inputs, entry * hardware["entry_bytes"], pixel, patches[:count])
                    sums = matmul(activations[:count], weights)
                    _drain(settings, hardware, sums, parameters, first, results[pixel:])
        if layer.table is not None:
            results = layer.table[results]
        _store(settings, tile, hardware, results, memory, start)


def _batch(filters: FilterSet, lowest: int, most: int) -> list[tuple[int, int, NDArray[np.int8], NDArray]]:
    """Lists the runs of filters that read the same channels: first filter and entry, weights, parameters."""
    entries, parameters = filters.first_entries[lowest:][:most], filters.parameters[lowest:]
    weights = filters.read(lowest + np.arange(len(entries)))
    edges = [0, *(np.flatnonzero(entries[1:] != entries[:-1]) + 1).tolist(), len(entries)]
    return [(lowest + a, entries[a], weights[a:b], parameters[a:b]) for a, b in pairwise(edges)]


def _memcpy(_: Any, source: Any, target: Any) -> Any:
    """Fills the contiguous `target` by `memcpy`. Numba's own loops are slow on runs as short as a pixel."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        old, new = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        cgutils.raw_memcpy(builder, new.data, old.data, new.nitems, 1)

    return types.void(source, target), generate


_copy: Any = intrinsic(_memcpy)


@inlined
def _signed(byte: int, element: int) -> np.int32:
    offset = np.int32(128 if element == INT8 else 0)
    return np.int32((np.int32(byte) ^ offset) - offset)


@inlined
def _rounded(value: int, shift: int, element: int) -> int:
    return rounded_byte(value, shift, -128 if element == INT8 else 0)


@inlined
def _position(layer: Record, axis: int, pixel: int) -> int:
    """Returns where a row or column of the input rectangle lies in the input buffer."""
    return pixel * layer.plane[axis] + pixel // layer.stride[axis] * layer.wrap[axis]


@kernel
def _load(layer: Record, tile: Record, memory: Bytes, start: int, inputs: Bytes) -> None:
    """Fills the input buffer, which is (positions, bytes)."""
    height, width = tile.input_size
    beat_bytes, flat = memory.shape[1], memory.reshape(-1)
    for y in range(height):
        for x in range(width):
            run, beat = divmod(x * layer.pixel_beats, tile.input_run_beats)
            address = tile.input_address + y * layer.input_row_stride + run * layer.input_run_stride + beat
            source, target = (
                flat[(address - start) * beat_bytes :],
                inputs[_position(layer, 0, y) + _position(layer, 1, x)],
            )
            # A last, short slice of channels may read past the section.
            _copy(source, target[: len(source)])


@jit
def _tap_positions(layer: Record, tile: Record, axis: int) -> NDArray[np.int64]:
    taps = np.arange(layer.kernel[axis])
    wraps = (tile.origin_phase[axis] + taps * layer.tap_phase[axis]) // layer.stride[axis]
    return taps * layer.tap_step[axis] + wraps * layer.wrap[axis]


@jit
def _gather(layer: Record, tile: Record, inputs: Bytes, channel: int, first: int, patches: Bytes) -> None:
    """Gathers the words that reach each pixel's staging window, from pixel `first` of the grid on."""
    down, across = _tap_positions(layer, tile, 0), _tap_positions(layer, tile, 1)
    _gather_taps(layer, tile, inputs, channel, first, down, across, patches)


@kernel
def _gather_taps(
    layer: Record,
    tile: Record,
    inputs: Bytes,
    channel: int,
    first: int,
    down: NDArray[np.int64],
    across: NDArray[np.int64],
    patches: Bytes,
) -> None:
    size, pitch = patches.shape[1] // (len(down) * len(across)), layer.row_span // layer.stride[1]
    for index in range(len(patches)):
        row, column = divmod(first + index, pitch)
        for tap_y in range(len(down)):
            y = tile.origin[0] + row * layer.stride[0] + tap_y * layer.dilation[0]
            for tap_x in range(len(across)):
                x = tile.origin[1] + column * layer.stride[1] + tap_x * layer.dilation[1]
                target = patches[index, (tap_y * len(across) + tap_x) * size :][:size]
                if 0 <= y < tile.input_size[0] and 0 <= x < tile.input_size[1]:
                    position = tile.origin_position + first + index + down[tap_y] + across[tap_x]
                    _copy(inputs[position, channel:], target)
                else:
                    target[:] = 0


@jit
def _drain(
    layer: Record, hardware: Record, sums: NDArray[np.int32], filters: NDArray, first: int, results: Bytes
) -> None:
    """Adds the bias and requantises. An int32 result goes out as four words, lowest bytes first."""
    bias, multiplier, shift = filters["bias"].copy(), filters["multiplier"].copy(), filters["shift"].copy()
    element, rows = layer.conv_element, hardware.rows
    for pixel in range(len(sums)):
        totals, target = sums[pixel], results[pixel, first:]
        if element == INT32:
            for index in range(len(totals)):
                word, row = divmod(first + index, rows)
                for byte in range(4):
                    results[pixel, (4 * word + byte) * rows + row] = totals[index] + bias[index] >> 8 * byte
        else:
            for index in range(len(totals)):
                target[index] = _rounded(
                    (totals[index] + bias[index]) * multiplier[index], shift[index], element
                )


@inlined
def _pool(layer: Record, tile: Record, rows: int, results: Bytes, y: int, x: int, pooled: NDArray) -> None:
    element = layer.pool_element
    pooled[:] = 0 if layer.average else -128
    corner = tile.pool_address + y * layer.pool_pixel_step[0] + x * layer.pool_pixel_step[1]
    for tap_y in range(layer.pool_kernel[0]):
        row = tile.pool_origin[0] + y * layer.pool_stride[0] + tap_y * layer.pool_dilation[0]
        for tap_x in range(layer.pool_kernel[1]):
            column = tile.pool_origin[1] + x * layer.pool_stride[1] + tap_x * layer.pool_dilation[1]
            if 0 <= row < tile.conv_size[0] and 0 <= column < tile.conv_size[1]:
                source = results[
                    (corner + tap_y * layer.pool_tap_step[0] + tap_x * layer.pool_tap_step[1]) * rows :
                ]
                if layer.average:
                    for index in range(len(pooled)):
                        pooled[index] += _signed(source[index], element)
                else:
                    for index in range(len(pooled)):
                        pooled[index] = max(pooled[index], _signed(source[index], element))


@jit
def _store(layer: Record, tile: Record, hardware: Record, results: Bytes, memory: Bytes, start: int) -> None:
    """Pools, rescales, adds the residual and writes each output pixel's bytes."""
    beats = -(-tile.words * hardware.rows // hardware.beat_bytes)
    pooled = np.empty((beats - 1) * hardware.beat_bytes + tile.end_byte, np.int32)
    _store_pixels(layer, tile, hardware, results.reshape(-1), memory.reshape(-1), start, beats, pooled)


@kernel
def _store_pixels(
    layer: Record,
    tile: Record,
    hardware: Record,
    results: Bytes,
    flat: Bytes,
    start: int,
    beats: int,
    pooled: NDArray[np.int32],
) -> None:
    beat_bytes, kept = hardware.beat_bytes, pooled[tile.first_byte :]
    (own, other), shift = layer.multipliers, layer.shift
    residual_element, element = layer.residual_element, layer.output_element
    for y in range(tile.output_size[0]):
        for x in range(tile.output_size[1]):
            _pool(layer, tile, hardware.rows, results, y, x, pooled)
            run, beat = divmod(x * beats, tile.output_run_beats)
            address = tile.output_address + y * layer.output_row_stride + run * layer.output_run_stride + beat
            target = flat[(address - start) * beat_bytes + tile.first_byte :]
            if layer.residual_offset:
                residual = flat[(address + layer.residual_offset - start) * beat_bytes + tile.first_byte :]
                for index in range(len(kept)):
                    total = kept[index] * own + _signed(residual[index], residual_element) * other
                    target[index] = _rounded(total, shift, element)
            else:
                for index in range(len(kept)):
                    target[index] = _rounded(kept[index] * own, shift, element)
