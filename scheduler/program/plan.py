"""The plan: all of a Program that stays the same from pass to pass. It is made once for a model."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hasi.model.int8.layers import IntLayer, listed
from hasi.model.ops import Window
from scheduler.hardware import Hardware
from scheduler.program.image import Bytes, LayerLabel, Placement


@dataclass(frozen=True, eq=False)
class HostStep:
    """A layer that the host runs, while the accelerator waits."""

    layer: IntLayer
    after: int  # how many stages run before it


@dataclass(frozen=True, eq=False)
class Streams:
    """Where a pruned layer's packed weights lie, and which filters share each stream."""

    order: NDArray[np.int64]  # (groups, rows), from `group_filters`
    addresses: NDArray[np.int64]  # (groups,)
    beats: NDArray[np.int64]

    def attach(self, instruction: NDArray, descriptors: NDArray) -> None:
        """Points a LAYER and its descriptors, which have their filters in natural order, at the streams."""
        filters = descriptors["filters"]
        records = filters.view(f"V{filters.itemsize}")
        records[:] = np.take_along_axis(records, self.order, axis=0)
        instruction["packed"], descriptors["packed_beats"] = 1, self.beats
        filters["address"] = self.addresses[:, None]


@dataclass(frozen=True)
class LayerPlan:
    label: LayerLabel
    instruction: int  # address of its LAYER instruction
    descriptors: int  # address of its first group's descriptor
    groups: int
    slice_groups: int  # in each of its tiles
    lead: int  # empty filter slots before its first filter
    streams: Streams | None = None  # a pruned layer's packed weights


@dataclass(frozen=True, eq=False)
class Plan:
    hardware: Hardware
    control: Bytes  # as beats, for a dense pass with filters in natural order; it has no header yet
    activation_beats: int
    weights: Bytes  # whole filters, then any streams
    layers: tuple[LayerPlan, ...]
    tensors: dict[str, Placement]
    packing: Window | None  # the window whose columns the host packs into the input's channels
    output: str
    host: tuple[HostStep, ...]
    spilled: dict[str, str]  # by name, why a layer that a larger design could run is on the host

    @property
    def host_ops(self) -> list[tuple[str, str]]:
        """The name and kind of each layer that the accelerator's cycles leave out."""
        return listed(step.layer for step in self.host)

    @property
    def size_bytes(self) -> int:
        """The size of each of its Programs with on-chip thresholds."""
        return self.control.size + self.activation_beats * self.hardware.beat_bytes + self.weights.size
