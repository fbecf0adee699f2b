"""A stage's whole filters in DRAM, for the on-chip comparator to sparsify."""

import numpy as np
from numpy.typing import NDArray

from hasi.model.int8.threads import in_threads
from scheduler.compiler.geometry import Geometry, first_entries
from scheduler.compiler.lowering import Stage
from scheduler.hardware import BURST_BEATS, Hardware
from scheduler.program.image import Bytes, whole_bursts


def _filter_words(stage: Stage, geometry: Geometry, hardware: Hardware) -> NDArray[np.int8]:
    """Returns (filter slots, steps, lanes), in the order that the fetcher reads. Unused places are 0."""
    weight = stage.conv.weight
    filters, _, _, channels = weight.shape
    slots, width = geometry.groups * hardware.rows, geometry.tap_entries * hardware.entry_bytes
    if (slots, width) == (filters, channels):
        return weight.reshape(slots, -1, hardware.lanes)
    words = np.zeros((slots, geometry.taps, width), np.int8)
    real = geometry.lead + np.arange(filters)
    starts = (
        stage.first_channels - first_entries(stage, hardware)[real // hardware.rows] * hardware.entry_bytes
    )
    taps = weight.reshape(filters, geometry.taps, channels)
    for start in np.unique(starts):
        alike = starts == start
        words[real[alike], :, start : start + channels] = taps[alike]
    return words.reshape(slots, -1, hardware.lanes)


def whole_beats(geometry: Geometry, hardware: Hardware) -> int:
    return geometry.groups * hardware.step_beats * whole_bursts(geometry.steps(hardware))


def write_whole(stage: Stage, geometry: Geometry, hardware: Hardware, section: Bytes) -> NDArray[np.int64]:
    """Puts each filter on the port of its row, from a burst boundary. Returns each filter's first beat."""
    words = _filter_words(stage, geometry, hardware)
    slots, steps, lanes = words.shape
    ports, full = hardware.ports, steps // BURST_BEATS
    streams = words.view(np.uint8).reshape(slots // ports, ports, -1)
    bursts = section.reshape(slots // ports, -1, ports, BURST_BEATS * lanes).swapaxes(1, 2)
    split = full * BURST_BEATS * lanes

    def write(part: slice) -> None:
        bursts[part, :, :full] = streams[part, :, :split].reshape(bursts[part, :, :full].shape)
        bursts[part, :, full:, : steps * lanes - split] = streams[part, :, None, split:]

    in_threads(write, len(streams), streams[0].size)
    return np.arange(slots) // ports * whole_bursts(steps)
