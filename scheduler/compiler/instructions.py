"""Encodes a tiled stage as a LAYER instruction and its TILE instructions."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from hasi.model.int8.layers import IntAvgPool
from scheduler.compiler.geometry import Axis
from scheduler.compiler.lowering import Stage
from scheduler.compiler.tiling import Tiling
from scheduler.program.format import LAYER, TILE, Opcode, descriptor_beats, encode
from scheduler.program.image import Bytes, Placement, pixel_beats


@dataclass(frozen=True)
class Addresses:
    """Where a stage finds its data, in beats from the start of the Program."""

    activations: int
    tensors: dict[str, Placement]
    descriptors: int
    table: int

    def of(self, tensor: str) -> int:
        return self.activations + self.tensors[tensor].start


def tile_count(tiling: Tiling) -> int:
    rows, strips = _spans(tiling.geometry.y, tiling.heights), _spans(tiling.geometry.x, tiling.widths)
    return len(rows) * len(strips) * len(tiling.slices)


def encode_layer(stage: Stage, tiling: Tiling, addresses: Addresses, last: bool) -> Bytes:
    geometry, hardware, pitch = tiling.geometry, tiling.hardware, tiling.pitch
    y, x = geometry.y, geometry.x
    stride, dilation = np.array([y.conv.stride, x.conv.stride]), np.array([y.conv.dilation, x.conv.dilation])
    plane, unit = _planes(tiling), np.array([pitch, 1])
    pool = stage.pool_window
    output = addresses.tensors[stage.output].tensor
    source_beats, output_beats = pixel_beats(stage.source, hardware), pixel_beats(output, hardware)
    multipliers, shift = (1, 0), 0
    if stage.add:
        multipliers, shift = stage.add.multipliers, stage.add.shift
    elif isinstance(stage.pool, IntAvgPool):
        multipliers, shift = (int(stage.pool.multiplier), 0), int(stage.pool.shift)
    residual = stage.residual or stage.output
    return encode(
        LAYER,
        hardware,
        opcode=Opcode.LAYER,
        last=last,
        tiles=tile_count(tiling),
        steps=geometry.steps(hardware),
        input_element=stage.source.element,
        input_row_stride=y.skip * stage.source.width * source_beats,
        input_run_stride=x.skip * source_beats,
        pixel_beats=tiling.pixel_beats,
        pixel_entries=tiling.pixel_entries,
        entry_step=tiling.positions,
        plane=plane,
        wrap=unit - stride * plane,
        kernel=(y.conv.kernel, x.conv.kernel),
        stride=stride,
        dilation=dilation,
        tap_phase=dilation % stride,
        tap_step=dilation % stride * plane + dilation // stride * unit,
        tap_entries=geometry.tap_entries,
        row_span=pitch * x.conv.stride,
        column_step=divmod(hardware.columns, pitch) * stride,
        conv_element=stage.conv.output.element,
        pixel_words=tiling.pixel_words,
        table=addresses.table,
        pool_element=(stage.lookup or stage.conv).output.element,
        average=isinstance(stage.pool, IntAvgPool),
        pool_kernel=pool.kernel,
        pool_stride=pool.stride,
        pool_dilation=pool.dilation,
        pool_tap_step=pool.dilation * unit * tiling.pixel_words,
        pool_pixel_step=pool.stride * unit * tiling.pixel_words,
        residual_offset=addresses.of(residual) - addresses.of(stage.output),
        residual_element=addresses.tensors[residual].tensor.element,
        multipliers=multipliers,
        shift=shift,
        output_element=output.element,
        output_row_stride=y.lattices * output.width * output_beats,
        output_run_stride=x.lattices * output_beats,
    )


def encode_tiles(stage: Stage, tiling: Tiling, addresses: Addresses) -> Bytes:
    geometry, hardware, pitch = tiling.geometry, tiling.hardware, tiling.pitch
    slices, beat_bytes = np.array(tiling.slices), hardware.beat_bytes
    rows, strips = _spans(geometry.y, tiling.heights), _spans(geometry.x, tiling.widths)
    part, strip, row = np.indices((len(slices), len(strips), len(rows))).reshape(3, -1)
    # Each of these is (tiles, 2): one value along y and one along x.
    start, size, conv_size, pool_origin, input_start, input_size, origin = np.stack(
        [rows[row].T, strips[strip].T], axis=2
    )
    groups, first_group = slices[part], part * tiling.slice_groups
    words = groups * geometry.result_words
    stride, unit = np.array([geometry.y.conv.stride, geometry.x.conv.stride]), np.array([pitch, 1])

    source_beats = pixel_beats(stage.source, hardware)
    input_pixel = input_start @ (stage.source.width, 1)
    input_beat = first_group * hardware.rows // beat_bytes if geometry.channelwise else 0
    whole_input = tiling.pixel_beats == source_beats and geometry.x.skip == 1

    output = addresses.tensors[stage.output].tensor
    output_beats, stored_beats = pixel_beats(output, hardware), -(-words * hardware.rows // beat_bytes)
    first_slot = first_group * hardware.rows
    output_beat = (stage.channel_offset + first_slot * geometry.result_words) // beat_bytes
    output_pixel = (start + stage.corner) @ (output.width, 1)
    whole_output = (stored_beats == output_beats) & (geometry.x.lattices == 1)
    stored_bytes = words * hardware.rows
    if geometry.result_words == 1:
        stored_bytes = np.minimum(stored_bytes, geometry.lead + geometry.filters - first_slot)
    return encode(
        TILE,
        hardware,
        len(part),
        opcode=Opcode.TILE,
        input_address=addresses.of(stage.conv.inputs[0]) + input_pixel * source_beats + input_beat,
        input_size=input_size,
        input_runs=1 if whole_input else input_size[:, 1],
        input_run_beats=tiling.pixel_beats * (input_size[:, 1] if whole_input else 1),
        origin=origin,
        origin_phase=origin % stride,
        origin_position=(origin % stride) @ _planes(tiling) + (origin // stride) @ unit,
        pixels=(conv_size[:, 0] - 1) * pitch + conv_size[:, 1],
        descriptors=addresses.descriptors + first_group * descriptor_beats(hardware),
        groups=groups,
        conv_size=conv_size,
        pool_origin=pool_origin,
        pool_address=pool_origin @ unit * tiling.pixel_words,
        words=words,
        first_byte=np.where(part == 0, geometry.lead, 0),
        end_byte=(stored_bytes - 1) % beat_bytes + 1,
        output_address=addresses.of(stage.output) + output_pixel * output_beats + output_beat,
        output_size=size,
        output_runs=np.where(whole_output, 1, size[:, 1]),
        output_run_beats=stored_beats * np.where(whole_output, size[:, 1], 1),
    )


def _planes(tiling: Tiling) -> NDArray[np.int64]:
    return tiling.plane * np.array([tiling.geometry.x.conv.stride, 1])


def _spans(axis: Axis, sizes: list[int]) -> NDArray[np.int64]:
    """Returns, for each tile along an axis, its outputs, the results that they pool, and their inputs."""
    spans = []
    for first_output in range(axis.lattices):
        conv, first_input, outputs = axis.lattice(first_output)
        for start, end in pairwise([0, *accumulate(sizes)]):
            if (size := min(end, outputs) - start) > 0:
                conv_start, conv_size, pool_origin = axis.pool.inputs(start, size)
                input_start, input_size, origin = conv.inputs(conv_start, conv_size)
                output, source = first_output + start * axis.lattices, first_input + input_start * axis.skip
                spans.append((output, size, conv_size, pool_origin, source, input_size, origin))
    return np.array(spans)
