"""Fuses a quantised model's layers into stages, the one kind of work that the accelerator does.

A stage is a convolution whose results may then pass through a look-up table, a pool and a residual add
on their way to DRAM. A layer with no convolution to follow gets one that copies its input. What cannot be a
stage is left to the host.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise, product

import numpy as np
from numpy.typing import NDArray

from hasi.model.graph import INPUT
from hasi.model.int8.arithmetic import Element
from hasi.model.int8.layers import (
    IntAdd,
    IntAvgPool,
    IntConcat,
    IntConv,
    IntLayer,
    IntLookup,
    IntMaxPool,
    IntPad,
    IntSelect,
    QuantisedModel,
    TensorType,
)
from hasi.model.ops import Window
from scheduler.hardware import Hardware
from scheduler.program.plan import HostStep

POINT = Window((1, 1))


@dataclass(frozen=True, eq=False)
class Stage:
    op: str
    conv: IntConv
    source: TensorType
    output: str
    macs: int = 0
    lookup: IntLookup | None = None
    pool: IntMaxPool | IntAvgPool | None = None
    add: IntAdd | None = None
    residual: str | None = None
    selected: NDArray[np.int64] | None = None  # the channel that each filter copies, if not its own
    channel_offset: int = 0  # of its results within the output tensor
    corner: tuple[int, int] = (0, 0)  # of its results within the output tensor
    interleaved: bool = False  # its tiles take every n-th pixel, which undoes the dilation

    @property
    def name(self) -> str:
        return self.conv.name

    @property
    def pool_window(self) -> Window:
        return self.pool.window if self.pool else POINT

    @property
    def first_channels(self) -> NDArray[np.int64]:
        """Where each filter's input channels start."""
        if self.selected is not None:
            return self.selected
        filters, _, _, channels = self.conv.weight.shape
        return np.arange(filters) // (filters // self.conv.groups) * channels


@dataclass(frozen=True, eq=False)
class Lowered:
    stages: tuple[Stage, ...]
    host: tuple[HostStep, ...]
    spilled: dict[
        str, Stage
    ]  # for each layer that is on the host only for its size, a stage that did not fit
    types: dict[str, TensorType]  # of every tensor that reaches DRAM
    packing: Window | None  # the window whose columns the host packs into the input's channels


def lower(model: QuantisedModel, hardware: Hardware, fits: Callable[[Stage], bool]) -> Lowered:
    """Fuses as much as `fits` accepts."""
    fusion = _Fusion(model, hardware, fits)
    for layer in model.layers:
        fusion.add(layer)
    touched = {INPUT}.union(
        *((stage.conv.inputs[0], stage.residual, stage.output) for stage in fusion.stages)
    )
    types = {name: tensor for name, tensor in fusion.types.items() if name in touched}
    return Lowered(tuple(fusion.stages), tuple(fusion.host), fusion.spilled, types, fusion.packing)


class _Fusion:
    def __init__(self, model: QuantisedModel, hardware: Hardware, fits: Callable[[Stage], bool]) -> None:
        self.types = {INPUT: model.input} | {layer.name: layer.output for layer in model.layers}
        self.stages: list[Stage] = []
        self.host: list[HostStep] = []
        self.spilled: dict[str, Stage] = {}
        self.packing: Window | None = None
        self._hardware, self._fits = hardware, fits
        self._readers: dict[str, list[IntLayer]] = {name: [] for name in self.types}
        for layer in model.layers:
            for name in layer.inputs:
                self._readers[name].append(layer)
        self._stored, self._fused, self._joined = {INPUT}, set[str](), set[str]()

    def add(self, layer: IntLayer) -> None:
        if layer.name in self._fused:
            return
        stages = [] if layer.on_host else self._stages(layer)
        if misfit := next((stage for stage in stages if not self._fits(stage)), None):
            self.spilled[layer.name] = misfit
        if layer.on_host or misfit:
            self.host.append(HostStep(layer, len(self.stages)))
            self._stored.add(layer.name)
        elif isinstance(layer, IntConcat):
            self.stages += [stage for stage in stages if stage.conv.inputs[0] not in self._joined]
            self._stored.add(layer.name)
        else:
            stages = [self._extended(stages[0])] if len(stages) == 1 else stages
            self._stored.add(stages[0].output)
            self.stages += self._into_concat(stages)

    def _stages(self, layer: IntLayer) -> list[Stage]:
        name = layer.inputs[0]
        source = self.types[name]
        match layer:
            case IntConv():
                return [self._convolution(layer, source)]
            case IntConcat():
                offsets = np.cumsum([0, *(self.types[part].channels for part in layer.inputs)]).tolist()
                return [
                    replace(_copy(layer, part, self.types[part]), channel_offset=offset)
                    for part, offset in zip(layer.inputs, offsets, strict=False)
                ]
            case IntSelect():
                return [replace(_sum(layer, name, source, layer.output, POINT), selected=layer.channels)]
            case IntPad():
                return [_sum(layer, name, source, layer.output, replace(POINT, pads=layer.pads))]
            case IntAvgPool() if layer.output.element is Element.INT32:
                return [_sum(layer, name, source, layer.output, layer.window)]
            case IntAvgPool(multiplier=np.ndarray() as multiplier, shift=np.ndarray() as shift):
                stage = _sum(layer, name, source, layer.output, layer.window)
                return [replace(stage, conv=replace(stage.conv, multiplier=multiplier, shift=shift))]
            case IntAvgPool():
                return [replace(_copy(layer, name, source), pool=p, corner=c) for c, p in _regions(layer)]
        return [_followed_by(_copy(layer, name, source), layer, name)]

    def _convolution(self, layer: IntConv, source: TensorType) -> Stage:
        stage = Stage(layer.kind, layer, source, layer.name, layer.macs)
        packs = self._readers[INPUT] == [layer] and _gains_from_packing(layer, self._hardware)
        if packs and self._fits(packed := _packed(stage)):
            self.packing, self.types[INPUT] = layer.window, packed.source
            return packed
        return stage if self._fits(stage) else replace(stage, interleaved=True)

    def _only_reader(self, stage: Stage) -> IntLayer | None:
        readers = self._readers[stage.output]
        return readers[0] if len(readers) == 1 else None

    def _extended(self, stage: Stage) -> Stage:
        while (reader := self._only_reader(stage)) and _can_follow(stage, reader, self._stored):
            longer = _followed_by(stage, reader, stage.output)
            if not self._fits(longer):
                break
            stage = longer
            self._fused.add(stage.output)
        return stage

    def _into_concat(self, stages: list[Stage]) -> list[Stage]:
        """Results that only a Concat reads go straight into it, unless a residual must lie as they do."""
        tensor, reader = stages[0].output, self._only_reader(stages[0])
        if not isinstance(reader, IntConcat) or stages[0].add:
            return stages
        copies = self._stages(reader)
        offset = copies[reader.inputs.index(tensor)].channel_offset
        direct = [replace(stage, output=reader.name, channel_offset=offset) for stage in stages]
        if not all(map(self._fits, [*copies, *direct])):
            return stages
        self._joined.add(tensor)
        return direct


def _sum(layer: IntLayer, name: str, source: TensorType, output: TensorType, window: Window) -> Stage:
    """Adds up a window of each channel."""
    ones, zeros = np.ones(output.channels, np.int32), np.zeros(output.channels, np.int32)
    weight = np.ones((output.channels, *window.kernel, 1), np.int8)
    conv = IntConv(layer.name, (name,), output, weight, zeros, ones, zeros, window, groups=output.channels)
    return Stage(layer.kind, conv, source, layer.name)


def _copy(layer: IntLayer, name: str, tensor: TensorType) -> Stage:
    return _sum(layer, name, tensor, tensor, POINT)


def _regions(pool: IntAvgPool) -> list[tuple[tuple[int, int], IntAvgPool]]:
    """Splits a pool into rectangles that share a multiplier, since a stage has one. Each has its corner."""
    if isinstance(pool.multiplier, int):
        return [((0, 0), pool)]
    multipliers, window, regions = pool.multiplier[..., 0], pool.window, []
    rows, columns = (
        [0, *(np.flatnonzero(np.diff(lines, axis=0).any(axis=1)) + 1).tolist(), len(lines)]
        for lines in (multipliers, multipliers.T)
    )
    for (top, bottom), (left, right) in product(pairwise(rows), pairwise(columns)):
        pads = (window.pads[0] - top * window.stride[0], window.pads[1] - left * window.stride[1], 0, 0)
        output = replace(pool.output, height=bottom - top, width=right - left)
        part = replace(
            pool, output=output, window=replace(window, pads=pads), multiplier=int(multipliers[top, left])
        )
        regions.append(((top, left), part))
    return regions


def _can_follow(stage: Stage, layer: IntLayer, stored: set[str]) -> bool:
    match layer:
        case IntLookup():
            return not (layer.on_host or stage.lookup or stage.pool or stage.add)
        case IntAvgPool() if not isinstance(layer.multiplier, int):
            return False
        case IntMaxPool() | IntAvgPool():
            return not (stage.pool or stage.add or stage.interleaved or layer.output.element is Element.INT32)
        case IntAdd():  # it shares the rescaler with average pooling
            return not (stage.add or isinstance(stage.pool, IntAvgPool)) and bool(stored & set(layer.inputs))
    return False


def _followed_by(stage: Stage, layer: IntLayer, operand: str) -> Stage:
    stage = replace(stage, output=layer.name)
    if isinstance(layer, IntAdd):
        if layer.inputs[0] != operand:
            layer = replace(layer, inputs=layer.inputs[::-1], multipliers=layer.multipliers[::-1])
        return replace(stage, add=layer, residual=layer.inputs[1])
    if isinstance(layer, IntLookup):
        return replace(stage, lookup=layer)
    assert isinstance(layer, IntMaxPool | IntAvgPool)
    return replace(stage, pool=layer)


def _gains_from_packing(conv: IntConv, hardware: Hardware) -> bool:
    """Says whether a kernel row of the input's few channels would fill more lanes than one pixel."""
    _, _, width, channels = conv.weight.shape
    return conv.groups == 1 and width > 1 and 2 * channels <= hardware.entry_bytes


def _packed(stage: Stage) -> Stage:
    conv, window = stage.conv, stage.conv.window
    weight = conv.weight.reshape(*conv.weight.shape[:2], 1, -1)
    top, _, bottom, _ = window.pads
    column = Window(
        (window.kernel[0], 1), (window.stride[0], 1), (window.dilation[0], 1), (top, 0, bottom, 0)
    )
    source = replace(stage.source, width=conv.output.width, channels=weight.shape[3])
    return replace(stage, conv=replace(conv, weight=weight, window=column), source=source)
