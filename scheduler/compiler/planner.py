"""Makes a model's plan: lowers and tiles each layer, then lays out DRAM."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hasi.errors import DoesNotFitError
from hasi.model.int8.layers import QuantisedModel
from scheduler.compiler import weights
from scheduler.compiler.geometry import first_entries, geometry_of
from scheduler.compiler.instructions import Addresses, encode_layer, encode_tiles, tile_count
from scheduler.compiler.lowering import Lowered, Stage, lower
from scheduler.compiler.streams import make_streams, streams_pay
from scheduler.compiler.tiling import Tiling, choose_tiling, essentials, smallest_tiling
from scheduler.hardware import Hardware
from scheduler.program import format
from scheduler.program.image import LayerLabel, Placement, pixel_beats, place, whole_bursts
from scheduler.program.plan import LayerPlan, Plan


class _FieldOverflowError(Exception):
    """Holds a layer's name, and the field of an instruction that is too narrow for it."""


def make_plan(model: QuantisedModel, hardware: Hardware) -> Plan:
    """Plans every layer. One that is too large for `hardware` goes to the host, with the same arithmetic."""
    overflows: dict[str, str] = {}

    def obstacle(stage: Stage) -> str:
        field = smallest_tiling(geometry_of(stage, hardware), hardware).shortage
        return f"{field} is too small for even one output pixel" if field else overflows.get(stage.name, "")

    while True:
        lowered = lower(model, hardware, lambda stage: not obstacle(stage))
        spilled = {name: obstacle(stage) for name, stage in lowered.spilled.items()}
        if not lowered.stages:
            causes = [f"layer {name!r} does not fit, as {cause}" for name, cause in spilled.items()]
            cause = causes[0] if causes else "it has only operations for the host"
            raise DoesNotFitError(f"no layer of {model.name} can run on hardware {hardware.name!r}: {cause}")
        try:
            return _lay_out(lowered, hardware, model.layers[-1].name, spilled)
        except _FieldOverflowError as error:
            overflows.update([error.args])


def _lay_out(lowered: Lowered, hardware: Hardware, output: str, spilled: dict[str, str]) -> Plan:
    stages, searched = lowered.stages, essentials(hardware)
    tilings = [replace(choose_tiling(geometry_of(s, hardware), searched), hardware=hardware) for s in stages]
    tensors, activation_beats = {}, 0
    for name, tensor in lowered.types.items():
        beats = tensor.height * tensor.width * pixel_beats(tensor, hardware)
        tensors[name] = Placement(activation_beats, beats, tensor)
        activation_beats += whole_bursts(beats)

    size = format.instruction_beats(hardware)
    instructions = _starts(size, [size * (1 + tile_count(tiling)) for tiling in tilings])
    tables = _starts(whole_bursts(instructions[-1]), [format.TABLE_BEATS * bool(s.lookup) for s in stages])
    descriptors = _starts(
        tables[-1], [format.descriptor_beats(hardware) * t.geometry.groups for t in tilings]
    )
    activations = whole_bursts(descriptors[-1])
    filters = _starts(0, [weights.whole_beats(tiling.geometry, hardware) for tiling in tilings])
    control = np.zeros((activations, hardware.beat_bytes), np.uint8)
    section = np.zeros((filters[-1], hardware.beat_bytes), np.uint8)

    layers, parts, first_weight = [], [section.ravel()], activations + activation_beats
    pauses = {len(stages), *(step.after for step in lowered.host)}
    for index, (stage, tiling) in enumerate(zip(stages, tilings, strict=True)):
        addresses = Addresses(activations, tensors, descriptors[index], tables[index] if stage.lookup else 0)
        try:
            place(control, instructions[index], encode_layer(stage, tiling, addresses, index + 1 in pauses))
            place(control, instructions[index] + size, encode_tiles(stage, tiling, addresses))
        except OverflowError as error:
            raise _FieldOverflowError(stage.name, str(error)) from error
        if stage.lookup:
            control[addresses.table :][: format.TABLE_BEATS, 0] = stage.lookup.table.view(np.uint8)
        geometry, whole = tiling.geometry, section[filters[index] : filters[index + 1]]
        starts = weights.write_whole(stage, geometry, hardware, whole)
        groups, streams = _describe(stage, tiling, first_weight + filters[index] + starts), None
        place(control, descriptors[index], groups.view(np.uint8))
        if streams_pay(stage, tiling):
            address = first_weight + sum(map(len, parts)) // hardware.beat_bytes
            streams, image = make_streams(stage, tiling, whole, starts, groups["first_position"], address)
            parts.append(image)
        pixels = stage.conv.output.height * stage.conv.output.width if stage.macs else 0
        label = LayerLabel(stage.name, stage.op, stage.macs, pixels, stage.output)
        places = instructions[index], descriptors[index]
        layers.append(LayerPlan(label, *places, geometry.groups, tiling.slice_groups, geometry.lead, streams))
    stored = np.concatenate(parts) if len(parts) > 1 else parts[0]
    stored.flags.writeable = False  # every pass's Program shares it
    return Plan(
        hardware,
        control,
        activation_beats,
        stored,
        tuple(layers),
        tensors,
        lowered.packing,
        output,
        lowered.host,
        spilled,
    )


def _starts(first: int, sizes: list[int]) -> list[int]:
    """Returns the start address of each region, followed by the end of the last."""
    return np.cumsum([first, *sizes]).tolist()


def _describe(stage: Stage, tiling: Tiling, addresses: NDArray[np.int64]) -> NDArray:
    conv, geometry, hardware = stage.conv, tiling.geometry, tiling.hardware
    part, word = np.divmod(np.arange(geometry.groups), tiling.slice_groups)
    filters = np.zeros(geometry.groups * hardware.rows, format.FILTER)
    filters["address"], filters["threshold"] = addresses, format.NO_WEIGHTS
    filters["word"] = word.repeat(hardware.rows) * geometry.result_words
    real = filters[geometry.lead :][: geometry.filters]
    real["bias"], real["multiplier"], real["shift"], real["threshold"] = (
        conv.bias,
        conv.multiplier,
        conv.shift,
        1,
    )
    descriptors = np.zeros(geometry.groups, format.descriptor_dtype(hardware))
    descriptors["filters"] = filters.reshape(geometry.groups, -1)
    unloaded = (
        part * tiling.slice_groups * hardware.rows // hardware.entry_bytes if geometry.channelwise else 0
    )
    descriptors["first_position"] = (first_entries(stage, hardware) - unloaded) * tiling.positions
    return descriptors
