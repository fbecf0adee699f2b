"""Recovers the int8 layers from a version 1 bundle, which held only its Program.

Later bundles hold their layers, in `bundle.deployment.model`. All that this module knows of the Program is
frozen at version 1, so that it does not follow `scheduler.program`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from math import ceil, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hasi.model.graph import INPUT
from hasi.model.int8 import layers as q
from hasi.model.int8.arithmetic import Element
from hasi.model.ops import Window
from scheduler.runtime.thresholds import Tables

BURST_BEATS, INSTRUCTION_BYTES, NO_WEIGHTS = 16, 128, 128


def _record(**fields: tuple[int, str]) -> np.dtype:
    """Declares some fields of an instruction, each by its offset and its type."""
    layout: Any = {name: (np.dtype(code).newbyteorder("<"), at) for name, (at, code) in fields.items()}
    return np.dtype(layout)


_LAYER = _record(
    tiles=(2, "u4"),
    steps=(7, "u4"),
    input_row_stride=(12, "u4"),
    input_run_stride=(16, "u4"),
    kernel=(40, "(2,)u2"),
    stride=(44, "(2,)u1"),
    dilation=(46, "(2,)u2"),
    conv_element=(68, "u1"),
    table=(71, "u4"),
    pool_element=(75, "u1"),
    average=(76, "u1"),
    pool_kernel=(77, "(2,)u2"),
    pool_stride=(81, "(2,)u2"),
    pool_dilation=(85, "(2,)u1"),
    residual_offset=(103, "i4"),
    multipliers=(108, "(2,)u2"),
    shift=(112, "u1"),
    output_element=(113, "u1"),
    output_row_stride=(114, "u4"),
    output_run_stride=(118, "u4"),
)
_TILE = _record(
    input_address=(1, "u4"),
    origin=(15, "(2,)i4"),
    conv_size=(39, "(2,)u2"),
    pool_origin=(43, "(2,)i4"),
    output_address=(61, "u4"),
    output_size=(65, "(2,)u2"),
)
_FILTER = _record(
    address=(0, "u4"), bias=(4, "i4"), multiplier=(8, "u2"), shift=(12, "u1"), threshold=(13, "u1")
)


def decompile(plan: Any, model: q.QuantisedModel, tables: Tables) -> q.QuantisedModel:
    """Returns `model` with layers that give the same bytes as `plan`, a version 1 record."""
    stages = [_Stage(plan, layer, tables) for layer in plan.layers]
    last_writer = {stage.output: index for index, stage in enumerate(stages)}
    layers: list[q.IntLayer] = [step.layer for step in plan.host if step.after == 0]
    parts, done = dict[str, dict[int, str]](), 0  # each tensor's parts, by their first channel
    for (_, offset), group in groupby(
        stages, lambda stage: ((stage.name, stage.output), stage.channel_offset)
    ):
        stage, *regions = group
        chain = [_joined_average([stage, *regions])] if regions else stage.layers()
        layers += chain
        parts.setdefault(stage.output, {})[offset] = chain[-1].name if chain else stage.source_name
        done += 1 + len(regions)
        inputs = tuple(name for _, name in sorted(parts[stage.output].items()))
        if last_writer[stage.output] < done and inputs != (stage.output,):
            layers.append(q.IntConcat(stage.output, inputs, stage.target))
        layers += [step.layer for step in plan.host if step.after == done]
    return replace(model, layers=tuple(layers))


def _joined_average(regions: list["_Stage"]) -> q.IntAvgPool:
    """Rebuilds an average that leaves out its padding, from one stage for each divisor."""
    first, target = regions[0], regions[0].target
    multiplier = np.zeros((target.height, target.width, 1), np.int32)
    for region in regions:  # in rising order, so each overwrites what lies beyond the earlier ones
        top, left = region.tile_starts.min(axis=0)
        multiplier[top:, left:] = region.settings["multipliers"][0]
    output = replace(target, channels=len(first.filters))
    window = first.pool_window(first.source)
    return q.IntAvgPool(
        first.name, (first.source_name,), output, window, multiplier, int(first.settings["shift"])
    )


@dataclass(frozen=True, eq=False)
class _Stage:
    """One LAYER instruction: a convolution, then perhaps a look-up, a pool and a residual add."""

    plan: Any
    entry: Any  # its record in `plan.layers`
    tables: Tables

    def layers(self) -> list[q.IntLayer]:
        """Returns its layers, of which the first has its name. A stage that only copies has none."""
        settings, chain = self.settings, list(self._first_layer())
        source = chain[-1].output if chain else self.source

        def append(
            kind: type, tensor: q.TensorType, *values: Any, other: tuple[str, ...] = ()
        ) -> q.TensorType:
            name = f"{self.name} (part {len(chain)})" if chain else self.name
            chain.append(kind(name, (chain[-1].name if chain else self.source_name, *other), tensor, *values))
            return tensor

        size = self.target.height, self.target.width, len(self.filters)
        result = q.TensorType(*size, Element(settings["output_element"]))
        (own, other), shift = settings["multipliers"].tolist(), int(settings["shift"])
        if settings["table"]:
            looked_up = replace(source, element=Element(settings["pool_element"]))
            table = self.plan.control[settings["table"] :][:256, 0].copy().view(looked_up.element.dtype)
            source = append(q.IntLookup, looked_up, table)
        if settings["average"]:
            append(q.IntAvgPool, result, self.pool_window(source), own, shift)
        elif (window := self.pool_window(source)) != Window((1, 1)):
            append(q.IntMaxPool, replace(result, element=source.element), window)
        if offset := int(settings["residual_offset"]):
            residual = self._tensor_at(self.plan.tensors[self.output].start + offset)
            append(q.IntAdd, result, (own, other), shift, other=(residual,))
        if len(chain) > 1 and len(self.filters) == self.target.channels:
            chain[-1] = replace(chain[-1], name=self.output)
        return chain

    def _first_layer(self) -> Iterator[q.IntLayer]:
        """Yields what its convolution stands for, unless that only copies."""
        source, op, element = self.source, self.entry.label.op, Element(self.settings["conv_element"])
        name, inputs, window = self.name, (self.source_name,), self._conv_window()
        output = q.TensorType(*window.output_size(source.height, source.width), len(self.filters), element)
        if op in ("conv", "linear"):
            table = self.tables[name]
            channels = table.weights_per_filter // prod(window.kernel)
            groups = source.channels // channels
            firsts = np.arange(output.channels) // (output.channels // groups) * channels
            words, starts = self._filter_words(channelwise=groups == output.channels == source.channels)
            weight = np.array(
                [w[:, first:][:, :channels] for w, first in zip(words, firsts - starts, strict=True)]
            )
            if self.plan.packing and self.source_name == INPUT:
                window = self.plan.packing
            weight = weight.reshape(len(weight), *window.kernel, -1)
            bias, scale, shift = (
                self.filters[key].astype(np.int32) for key in ("bias", "multiplier", "shift")
            )
            yield q.IntConv(
                name, inputs, output, weight, bias, scale, shift, window, groups, op == "linear", table.pruned
            )
        elif op == "select":
            words, starts = self._filter_words(channelwise=False)
            yield q.IntSelect(name, inputs, output, starts + np.argmax(words, axis=2)[:, 0])
        elif op == "pad":
            (top, left), (height, width) = window.pads[:2], self._conv_size()
            pads = top, left, height - source.height - top, width - source.width - left
            yield q.IntPad(name, inputs, replace(output, height=height, width=width), pads, "constant", 0)
        elif element is Element.INT32:
            yield q.IntAvgPool(name, inputs, output, window, 1, 0)

    def _conv_window(self) -> Window:
        """Undoes the loader's skipping of pixels, which stands in for a stride or a dilation."""
        settings, tiles, source = self.settings, self._tiles, self.source
        strides = np.array([settings["input_row_stride"] // source.width, settings["input_run_stride"]])
        lattices = np.array(
            [settings["output_row_stride"] // self.target.width, settings["output_run_stride"]]
        )
        skip, lattices = strides // self._pixel_beats(source), lattices // self._pixel_beats(self.target)
        kernel, stride = settings["kernel"].astype(int), settings["stride"] * skip // lattices
        dilation = np.where(kernel > 1, settings["dilation"] * skip, 1)
        first_taps = self._pixels("input_address", self.source_name) + tiles["origin"] * skip
        pads = -first_taps[0]
        for axis in np.flatnonzero(lattices > 1):
            # A tile whose taps are all padding does not say where it lies, so use the first other one.
            reach = (tiles["output_size"][:, axis] - 1.0) * settings["stride"][axis] + kernel[axis] - 1
            tile = (tiles["origin"][:, axis] + reach >= 0).argmax()
            pads[axis] = self.tile_starts[tile, axis] * stride[axis] - first_taps[tile, axis]
        return _window(kernel, stride, dilation, pads, source, self._conv_size())

    def _conv_size(self) -> tuple[int, int]:
        """Returns how many rows and columns of results the pool reads."""
        tiles, settings = self._tiles, self.settings
        if self.pool_window(self.target) == Window((1, 1)):
            return self.target.height, self.target.width
        starts = self.tile_starts * settings["pool_stride"] + tiles["pool_origin"][0] - tiles["pool_origin"]
        height, width = (starts + tiles["conv_size"]).max(axis=0).tolist()
        return height, width

    def pool_window(self, source: q.TensorType) -> Window:
        kernel, stride, dilation = (
            self.settings[f"pool_{name}"] for name in ("kernel", "stride", "dilation")
        )
        pads, size = -self._tiles["pool_origin"][0], (self.target.height, self.target.width)
        return _window(kernel, stride, dilation, pads, source, size)

    def _filter_words(self, channelwise: bool) -> tuple[list[NDArray[np.int8]], NDArray[np.int64]]:
        """Returns each filter's (taps, channels) as they lie in DRAM, and its first input channel."""
        hardware, entry, steps = self.plan.hardware, self.entry, int(self.settings["steps"])
        blocks = self.plan.weights.view(np.int8).reshape(-1, hardware.ports, BURST_BEATS * hardware.lanes)
        firsts = (
            self.filters["address"] - len(self.plan.control) - self.plan.activation_beats
        ) // BURST_BEATS
        slots, taps = entry.lead + np.arange(len(firsts)), prod(self.settings["kernel"].tolist())
        words = [
            blocks[first : first + ceil(steps / BURST_BEATS), slot % hardware.ports]
            .ravel()[: steps * hardware.lanes]
            .reshape(taps, -1)
            for first, slot in zip(firsts.tolist(), slots, strict=True)
        ]
        groups, entry_bytes = slots // hardware.rows, hardware.refill_words * hardware.lanes
        entries = self._descriptors[groups, 4:6].copy().view("<u2")[:, 0].astype(np.int64)
        if channelwise and not entry.lead:  # each tile loads only its own slice of the channels
            entries += groups // entry.slice_groups * entry.slice_groups * hardware.rows // entry_bytes
        return words, entries * entry_bytes

    @property
    def name(self) -> str:
        return self.entry.label.name

    @property
    def output(self) -> str:
        return self.entry.label.output

    @property
    def target(self) -> q.TensorType:
        return self.plan.tensors[self.output].tensor

    @cached_property
    def source_name(self) -> str:
        return self._tensor_at(int(self._tiles["input_address"][0]) - len(self.plan.control))

    @property
    def source(self) -> q.TensorType:
        return self.plan.tensors[self.source_name].tensor

    @cached_property
    def settings(self) -> Any:
        return self._instructions(0, 1, _LAYER)[0]

    @cached_property
    def filters(self) -> NDArray:
        records = (
            self._descriptors[:, 6:][:, : self.plan.hardware.rows * _FILTER.itemsize].copy().view(_FILTER)
        )
        return records[records["threshold"] != NO_WEIGHTS]

    @property
    def tile_starts(self) -> NDArray[np.int64]:
        """The row and column of each tile's first output."""
        return self._pixels("output_address", self.output)

    @property
    def channel_offset(self) -> int:
        first = (
            int(self._tiles["output_address"][0])
            - len(self.plan.control)
            - self.plan.tensors[self.output].start
        )
        return first % self._pixel_beats(self.target) * self.plan.control.shape[1] + self.entry.lead

    @cached_property
    def _tiles(self) -> NDArray:
        return self._instructions(1, int(self.settings["tiles"]), _TILE)

    @property
    def _descriptors(self) -> NDArray[np.uint8]:
        beats = ceil(16 * self.plan.hardware.rows / self.plan.control.shape[1])
        return self.plan.control[self.entry.descriptors :][: self.entry.groups * beats].reshape(
            self.entry.groups, -1
        )

    def _instructions(self, first: int, count: int, record: np.dtype) -> NDArray:
        beats = ceil(INSTRUCTION_BYTES / self.plan.control.shape[1])
        rows = self.plan.control[self.entry.instruction + first * beats :][: count * beats].reshape(count, -1)
        return rows[:, : record.itemsize].copy().view(record)[:, 0]

    def _tensor_at(self, beat: int) -> str:
        return next(name for name, at in self.plan.tensors.items() if at.start <= beat < at.start + at.beats)

    def _pixels(self, field: str, tensor: str) -> NDArray[np.int64]:
        placed = self.plan.tensors[tensor]
        beats = self._tiles[field].astype(np.int64) - len(self.plan.control) - placed.start
        return np.stack(np.divmod(beats // self._pixel_beats(placed.tensor), placed.tensor.width), axis=1)

    def _pixel_beats(self, tensor: q.TensorType) -> int:
        rows = self.plan.hardware.rows
        pixel_bytes = ceil(tensor.channels / rows) * rows * tensor.element.dtype.itemsize
        return ceil(pixel_bytes / self.plan.control.shape[1])


def _window(
    kernel: Any, stride: Any, dilation: Any, before: Any, source: q.TensorType, outputs: tuple[int, int]
) -> Window:
    """Returns the window with the least padding after the input that gives at least these `outputs`."""
    kernel, stride, dilation, before = (np.asarray(each, int) for each in (kernel, stride, dilation, before))
    reach = (np.array(outputs) - 1) * stride + (kernel - 1) * dilation + 1
    after = np.maximum(reach - before - (source.height, source.width), 0)
    pairs: Any = (
        tuple(each.tolist()) for each in (kernel, stride, dilation, np.concatenate([before, after]))
    )
    return Window(*pairs)
