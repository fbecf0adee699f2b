"""The online scheduler: turns a plan and one pass's thresholds into a Program.

With on-chip thresholds a pass costs the host only its group descriptors, so the work follows the number of
filters, not of weights. That path needs only NumPy, so a board runs it too.
"""

import numpy as np
from numpy.typing import NDArray

from hasi.errors import InputError
from hasi.model.graph import INPUT
from hasi.model.int8.layers import Thresholds
from hasi.model.ops import Window
from scheduler.hardware import BURST_BEATS
from scheduler.program import format
from scheduler.program.image import Bytes, Program, blocks_of, pixel_beats, place, to_image
from scheduler.program.plan import LayerPlan, Plan
from scheduler.runtime.grouping import Grouping, regroup
from scheduler.runtime.thresholds import Tables


class Scheduler:
    def __init__(self, plan: Plan, tables: Tables) -> None:
        self.plan, self._hardware, self._tables = plan, plan.hardware, tables

    def program(
        self,
        image: NDArray[np.int8],
        thresholds: Thresholds | None = None,
        *,
        grouping: Grouping = True,
        on_chip: bool = True,
    ) -> Program:
        """Returns the Program for a quantised (height, width, channels) image, dense without thresholds.

        Without `on_chip`, the host applies the thresholds and sends bit masks and active weights.
        """
        activations = np.zeros(self.plan.activation_beats * self._hardware.beat_bytes, np.uint8)
        self._place_input(image, blocks_of(activations, self._hardware))
        return self._assemble(self.plan.layers, activations, thresholds or {}, grouping, on_chip)

    def resume(
        self,
        activations: Bytes,
        layer: str,
        thresholds: Thresholds | None = None,
        *,
        grouping: Grouping = True,
        on_chip: bool = True,
    ) -> Program:
        """Returns a Program from `layer` on, over the activations section that an earlier pass left."""
        names = [each.label.name for each in self.plan.layers]
        if layer not in names:
            raise InputError(f"no accelerator layer is named {layer!r}")
        layers = self.plan.layers[names.index(layer) :]
        return self._assemble(layers, activations, thresholds or {}, grouping, on_chip)

    def _place_input(self, image: NDArray[np.int8], blocks: NDArray) -> None:
        """Writes only the words that hold channels: a narrow input leaves most of each beat empty."""
        tensor, hardware, window = (
            self.plan.tensors[INPUT].tensor,
            self._hardware,
            self.plan.packing or Window((1, 1)),
        )
        padded = np.ascontiguousarray(np.pad(image, ((0, 0), window.pads[1::2], (0, 0))))
        source = padded.view(f"V{image.shape[2]}")[..., 0]
        words = -(-tensor.channels // hardware.lanes)
        pixels = np.zeros((tensor.height, tensor.width, words * hardware.lanes), np.uint8)
        taps = np.ndarray(
            (*pixels.shape[:2], window.kernel[1]),
            source.dtype,
            pixels,
            0,
            (*pixels.strides[:2], source.itemsize),
        )
        for tap in range(window.kernel[1]):
            taps[..., tap] = source[:, tap * window.dilation[1] :: window.stride[1]][:, : tensor.width]
        firsts = np.arange(tensor.height * tensor.width) * pixel_beats(tensor, hardware)
        for word, values in enumerate(pixels.view(blocks.dtype).reshape(-1, words).T):
            beats = firsts + word // hardware.ports
            blocks[beats // BURST_BEATS, beats & BURST_BEATS - 1, word % hardware.ports] = values

    def _assemble(
        self,
        layers: tuple[LayerPlan, ...],
        activations: Bytes,
        thresholds: Thresholds,
        grouping: Grouping,
        on_chip: bool,
    ) -> Program:
        plan, hardware, control = self.plan, self._hardware, self.plan.control.copy()
        header = format.encode(
            format.HEADER,
            hardware,
            opcode=format.Opcode.HEADER,
            version=format.VERSION,
            hardware=hardware.digest,
            entry=layers[0].instruction,
            write_start=len(control),
            write_end=len(control) + plan.activation_beats,
        )
        place(control, 0, header)
        for layer in layers:
            descriptors, streams = self._descriptors(control, layer), layer.streams if on_chip else None
            if layer.label.name in self._tables:
                self._sparsify(layer, descriptors, thresholds.get(layer.label.name), not streams and grouping)
            if streams:
                streams.attach(_records(control, layer.instruction, format.LAYER, 1), descriptors)
        weights = plan.weights if on_chip else self._pack(control, layers)
        labels = tuple(layer.label for layer in layers)
        return Program(
            hardware, to_image(control, hardware), activations, weights, labels, plan.tensors, plan.output
        )

    def _descriptors(self, control: Bytes, layer: LayerPlan) -> NDArray:
        return _records(control, layer.descriptors, format.descriptor_dtype(self._hardware), layer.groups)

    def _sparsify(
        self, layer: LayerPlan, descriptors: NDArray, thresholds: NDArray[np.uint8] | None, grouping: Grouping
    ) -> None:
        """Sets each filter's threshold, and regroups the filters by what those leave active."""
        table, filters = self._tables[layer.label.name], descriptors["filters"]
        real = np.divmod(layer.lead + np.arange(table.filters), self._hardware.rows)
        if thresholds is not None:
            filters["threshold"][real] = thresholds
        if grouping:
            active = np.zeros(filters.shape, np.int64)
            active[real] = table.active_counts(thresholds)
            tiles = np.arange(layer.groups) // layer.slice_groups
            domains = (tiles << 32) + descriptors["first_position"]
            whole = filters.view(f"V{filters.itemsize}")  # moving records field by field is slow
            whole[:] = np.take_along_axis(whole, regroup(grouping, active, domains), axis=0)

    def _pack(self, control: Bytes, layers: tuple[LayerPlan, ...]) -> Bytes:
        """Points the descriptors at new streams of masks and active weights, and returns those."""
        from scheduler.program.masks import pack  # it needs Numba, which a board does not have

        streams, start = [], len(control) + self.plan.activation_beats
        end = start
        for layer in layers:
            instruction, descriptors = (
                _records(control, layer.instruction, format.LAYER, 1),
                self._descriptors(control, layer),
            )
            filters, steps = descriptors["filters"], int(instruction["steps"][0])
            whole, thresholds = filters["address"].astype(np.int64) - start, filters["threshold"].copy()
            stream, firsts, descriptors["packed_beats"] = pack(
                self.plan.weights, whole, steps, thresholds, self._hardware
            )
            instruction["packed"], filters["address"], filters["threshold"] = 1, end + firsts[:, None], 1
            streams.append(stream)
            end += len(stream) // self._hardware.beat_bytes
        return np.concatenate(streams)


def _records(control: Bytes, address: int, dtype: np.dtype, count: int) -> NDArray:
    return control[address:].reshape(-1)[: count * dtype.itemsize].view(dtype)
