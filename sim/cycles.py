"""A Program's cycles, layer by layer. They never depend on activations, so no value is computed here."""

import numpy as np
from numpy.typing import NDArray

from hasi.passes import LayerRun
from scheduler.hardware import Hardware
from scheduler.program.image import LayerLabel, Program
from sim import generator
from sim.decode import Decoder, Layer
from sim.records import hardware_record
from sim.timing.core import LayerTiming, time_layer
from sim.timing.descriptors import GROUP

BATCH_BYTES = 1 << 19  # of weights that are scheduled at a time, and stay in the cache


def time_program(program: Program, hardware: Hardware) -> tuple[LayerRun, ...]:
    """Returns the `layers` of `sim.simulator.simulate`, on one core and without PyTorch."""
    return tuple(
        measure_layer(label, layer, hardware, label is program.layers[0])
        for label, layer in zip(program.layers, Decoder(program, hardware).layers(), strict=True)
    )


def measure_layer(label: LayerLabel, layer: Layer, hardware: Hardware, first: bool) -> LayerRun:
    timing, active_weights = clock_layer(layer, hardware, first)
    cycles = sum(timing.causes.values())
    active_macs = label.pixels * active_weights
    return LayerRun(
        label.name,
        label.op,
        cycles,
        label.macs,
        active_macs,
        (timing.counters["beats_read"] + timing.counters["beats_written"]) * hardware.beat_bytes,
        {cause: count for cause, count in timing.causes.items() if cause != "busy"},
        active_macs / (cycles * hardware.macs),
        timing.counters,
        timing.samples,
    )


def clock_layer(
    layer: Layer, hardware: Hardware, first: bool, traced_cycles: int = 0
) -> tuple[LayerTiming, int]:
    """Steps the units through the groups in the tiles' order. Also returns the number of active weights."""
    sets, settings = layer.filter_sets, layer.settings
    advances, active = _schedule_groups(layer, hardware)
    edges = np.cumsum([0, *(len(s.members) for s in sets)])
    order = np.concatenate([np.arange(edges[index], edges[index + 1]) for index in layer.tile_sets])
    packed_beats = np.concatenate([s.packed_beats for s in sets])
    groups = np.zeros(len(order), GROUP)
    groups["schedule"] = order
    groups["stream_beats"] = packed_beats[order] if settings["packed"] else settings["steps"]
    takes_beat, record = np.concatenate([s.takes_beat for s in sets]), hardware_record(hardware)
    timing = time_layer(
        record, settings, layer.tiles, groups, advances, takes_beat, first=first, traced_cycles=traced_cycles
    )
    return timing, active


def _schedule_groups(layer: Layer, hardware: Hardware) -> tuple[NDArray[np.uint8], int]:
    """Returns the advances of every filter set's groups in turn, and how many of their weights are active."""
    batch = max(1, BATCH_BYTES // (layer.settings["steps"] * hardware.lanes * hardware.rows))
    advances, active = [], 0
    for filters in layer.filter_sets:
        for first in range(0, len(filters.members), batch):
            weights = filters.read(filters.members[first : first + batch].ravel())
            rows = np.arange(len(weights)).reshape(-1, hardware.rows)
            advances.append(generator.schedule(weights, rows, hardware))
            active += int(np.count_nonzero(weights))
    return np.concatenate(advances), active
