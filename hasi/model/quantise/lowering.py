"""Post-training quantisation: a float graph and its tensors' ranges to integer layers."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hasi.errors import InputError
from hasi.model import ops
from hasi.model.graph import INPUT, Graph, Node
from hasi.model.int8 import layers as q
from hasi.model.int8.arithmetic import Element
from hasi.model.int8.refinement import PLAIN, Refinement
from hasi.model.integer import saturate
from hasi.model.quantise import rescaling
from hasi.model.quantise.channels import with_rescalers
from hasi.model.quantise.filters import ACCUMULATOR_LIMIT, quantise_filters
from hasi.model.quantise.formats import choose_formats, is_saturation
from hasi.model.quantise.ranges import Ranges
from hasi.model.quantise.rescaling import fixed_point
from hasi.model.simplify import logits_of

RESHAPED = " (reshaped)"  # ends the name of a reshape whose node has another layer too


def quantise(graph: Graph, ranges: Ranges, refinement: Refinement = PLAIN) -> q.QuantisedModel:
    """Converts a float graph to int8 layers.

    Each layer keeps the name of the first node in it. The last one gives the logits: see `logits_of`.
    """
    return quantise_with_sums(graph, ranges, refinement)[0]


@dataclass(frozen=True, eq=False)
class Sums:
    """How a convolution's biased sums stand for a float tensor: `sums * scale + origin`, by filter."""

    tensor: str
    scale: NDArray[np.float64]
    origin: NDArray[np.float64]


def quantise_with_sums(
    graph: Graph, ranges: Ranges, refinement: Refinement
) -> tuple[q.QuantisedModel, dict[str, Sums]]:
    """Does what `quantise` does, and also says what each convolution's sums mean."""
    lowering = _Lowering(with_rescalers(graph, refinement.rescaled), ranges, refinement)
    if not lowering.layers:
        raise InputError(f"{graph.name} has no layer to accelerate")
    source, result = lowering.tensors[INPUT], lowering.tensors[lowering.result]
    scale = lowering.formats[lowering.result].steps if lowering.logit_scale is None else lowering.logit_scale
    output_scale = np.full(result.type.channels, scale, np.float32)
    model = q.QuantisedModel(
        graph.name, source.type, lowering.formats[INPUT].scale, tuple(lowering.layers), output_scale
    )
    return model, lowering.sums


def accelerated_part(graph: Graph) -> Graph:
    """Returns the nodes that the logits depend on."""
    needed = {logits_of(graph)}
    for node in reversed(graph.nodes):
        if node.name in needed:
            needed.update(node.inputs)
    return replace(graph, nodes=tuple(node for node in graph.nodes if node.name in needed))


@dataclass(frozen=True)
class _Tensor:
    """A float tensor's integer counterpart. A reshaped one keeps its layout until a reader needs its own."""

    name: str
    type: q.TensorType


class _Lowering:
    def __init__(self, graph: Graph, ranges: Ranges, refinement: Refinement) -> None:
        self.formats, self.result = choose_formats(graph, ranges, refinement), logits_of(graph)
        self._corrections, self.sums = refinement.corrections, dict[str, Sums]()
        self.graph = accelerated_part(graph)
        self.layers: list[q.IntLayer] = []
        self.logit_scale: NDArray[np.float64] | None = None  # for each channel of the INT32 tensors
        self._wide = self._wide_tensors()
        self.tensors = {INPUT: _Tensor(INPUT, self._type(INPUT))}
        self._absorbed: set[str] = set()
        for node in self.graph.nodes:
            if node.op.only_reshapes:
                self.tensors[node.name] = self.tensors[node.inputs[0]]
            elif node.name not in self._absorbed:
                try:
                    layer, end = self._lower(node)
                except ValueError as error:
                    raise InputError(
                        f"{graph.name}: node {node.name!r} ({type(node.op).__name__}) has no int8 form: "
                        f"{error}"
                    ) from error
                self.layers.append(layer)
                self.tensors[end] = _Tensor(layer.name, layer.output)

    def _wide_tensors(self) -> set[str]:
        """Returns the last sum and all after it, if those only pick among its values.

        They stay 32 bits wide.
        """
        wide, shapes = {self.result}, self.graph.shapes
        for node in reversed(self.graph.nodes):
            match node.op:
                case ops.Conv() | ops.Linear() | ops.Affine():
                    return wide
                case ops.AvgPool():
                    divisors = rescaling.average_divisors(node.op, *shapes[node.inputs[0]][1:])
                    return wide if divisors.min() == divisors.max() <= ACCUMULATOR_LIMIT // 255 else set()
                case ops.MaxPool() | ops.SelectChannels() | ops.Activation("relu"):
                    wide.add(node.inputs[0])
                case ops.Flatten() if shapes[node.inputs[0]][0] == shapes[node.name][0]:
                    wide.add(node.inputs[0])
                case _:
                    break
        return set()

    def _type(self, tensor: str, like: q.TensorType | None = None) -> q.TensorType:
        channels, height, width = (*self.graph.shapes[tensor], 1, 1)[:3]
        element = Element.INT32 if tensor in self._wide else self.formats[tensor].element
        return replace(like, element=element) if like else q.TensorType(height, width, channels, element)

    def _laid_out(self, name: str) -> _Tensor:
        """Returns the tensor in its own shape, after a reshape on the host if need be."""
        held, wanted = self.tensors[name], self._type(name)
        if held.type != wanted:
            taken = any(layer.name == name for layer in self.layers)
            self.layers.append(q.IntReshape(name + RESHAPED if taken else name, (held.name,), wanted))
            self.tensors[name] = _Tensor(self.layers[-1].name, wanted)
        return self.tensors[name]

    def _sources(self, node: Node) -> list[_Tensor]:
        held = [self.tensors[name] for name in node.inputs]
        sizes = {(tensor.type.height, tensor.type.width, tensor.type.channels) for tensor in held}
        if len(sizes) == 1 and isinstance(node.op, ops.Linear | ops.Activation | ops.Add | ops.Multiply):
            return held  # these take their values in any layout
        return [self._laid_out(name) for name in node.inputs]

    def _absorb(self, tensor: str, wanted: Callable[[Node], bool]) -> Node | None:
        """Returns the tensor's only reader, if it is of the wanted kind. It then gets no layer of its own."""
        readers = self.graph.readers(tensor)
        if len(readers) != 1 or not wanted(readers[0]):
            return None
        self._absorbed.add(readers[0].name)
        return readers[0]

    def _rectified(self, tensor: str) -> str:
        relu = self._absorb(tensor, lambda reader: is_saturation(reader.op, self.formats[reader.name]))
        return relu.name if relu else tensor

    def _lower(self, node: Node) -> tuple[q.IntLayer, str]:
        """Returns the node's int8 layer, and the last tensor that it covers."""
        sources = self._sources(node)
        name, inputs, source = node.name, tuple(tensor.name for tensor in sources), sources[0].type
        given, target = self.formats[node.inputs[0]], self.formats[name]
        scales = np.array([self.formats[tensor].scale for tensor in node.inputs])
        output, in_place = self._type(name), self._type(name, source)
        match node.op:
            case ops.Conv(weight, bias, window, groups):
                return self._convolution(node, weight, bias, window, groups)
            case ops.Linear(weight, bias):
                kernel = (source.height, source.width)
                return self._convolution(
                    node, weight.reshape(len(weight), -1, *kernel), bias, ops.Window(kernel)
                )
            case ops.Affine(scale, shift):
                return self._convolution(
                    node, scale.reshape(-1, 1, 1, 1), shift, ops.Window((1, 1)), len(scale)
                )
            case ops.Activation() if name in self._wide:
                return q.IntRelu(name, inputs, in_place), name
            case ops.Activation():
                tables = rescaling.activation_tables(node.op, given, target)
                return q.IntLookup(name, inputs, in_place, *tables), name
            case ops.Add():
                end = self._rectified(name)
                factors = scales / self.formats[end].scale
                (left, right), common = fixed_point(factors, factors.max())
                return q.IntAdd(
                    name, inputs, self._type(end, source), (int(left), int(right)), int(common)
                ), end
            case ops.Multiply():
                factors = given.steps * self.formats[node.inputs[1]].steps / target.steps
                multiplier, bits = (each.item() if each.size == 1 else each for each in fixed_point(factors))
                return q.IntMultiply(name, inputs, in_place, multiplier, bits), name
            case ops.MaxPool(window):
                return q.IntMaxPool(name, inputs, output, window), name
            case ops.AvgPool():
                return self._average(node, node.op, sources[0]), name
            case ops.Concat():
                return q.IntConcat(name, inputs, output), name
            case ops.SelectChannels(channels):
                if self.logit_scale is not None:
                    self.logit_scale = self.logit_scale[list(channels)]
                return q.IntSelect(name, inputs, output, np.array(channels, np.int64)), name
            case ops.Pad(pads, mode, value):
                steps = saturate(np.array(value / target.scale), target.element)
                return q.IntPad(name, inputs, output, pads, mode, int(steps)), name
            case ops.LocalResponseNorm(size):
                gains = rescaling.lrn_gains(node.op, given, target)
                return q.IntLrn(name, inputs, output, (size // 2, (size - 1) // 2), gains), name
            case ops.Softmax(log):
                parts = rescaling.softmax_tables(node.op, source.channels, given, target)
                return q.IntSoftmax(name, inputs, output, *parts, log), name
        raise AssertionError(f"no integer form of {node.op}")

    def _average(self, node: Node, op: ops.AvgPool, source: _Tensor) -> q.IntAvgPool:
        divisors, output = (
            rescaling.average_divisors(op, source.type.height, source.type.width),
            self._type(node.name),
        )
        given = self.formats[node.inputs[0]]
        if output.element is Element.INT32:
            self.logit_scale = np.full(output.channels, given.steps / divisors.max())
            return q.IntAvgPool(node.name, (source.name,), output, op.window, 1, 0)
        target = self.formats[node.name]
        if not np.array_equal(given.gains, target.gains):
            multipliers, shifts = fixed_point(given.steps / target.steps / divisors.max())
            return q.IntAvgPool(node.name, (source.name,), output, op.window, multipliers, shifts)
        factors = given.scale / target.scale / divisors
        multipliers, shift = fixed_point(factors, factors.max())
        multiplier = int(multipliers.max()) if divisors.min() == divisors.max() else multipliers
        return q.IntAvgPool(node.name, (source.name,), output, op.window, multiplier, int(shift))

    def _convolution(
        self, node: Node, weight: ops.Floats, bias: ops.Floats, window: ops.Window, groups: int = 1
    ) -> tuple[q.IntConv, str]:
        """Folds in the BatchNorm and ReLU after it."""
        linear = isinstance(node.op, ops.Linear)
        gain, offset, end = np.ones(len(weight)), bias.astype(np.float64), node.name
        while norm := self._absorb(end, lambda reader: isinstance(reader.op, ops.Affine)):
            assert isinstance(norm.op, ops.Affine)
            gain, offset, end = gain * norm.op.scale, offset * norm.op.scale + norm.op.shift, norm.name
        source, origin = self.formats[node.inputs[0]], self.formats[end].centres * self.formats[end].steps
        if len(source.gains) > 1:  # each input channel's own scale goes into the weights that read it
            gains = source.gains.astype(np.float32).reshape(
                groups, 1, -1, *weight.shape[2:] if linear else (1, 1)
            )
            weight = (weight.reshape(groups, -1, *weight.shape[1:]) * gains).reshape(weight.shape)
        filters = quantise_filters(weight, gain, offset - origin, source, self._corrections.get(node.name, 0))
        self.sums[node.name] = Sums(end, filters.sum_scale, origin)
        if end in self._wide:
            self.logit_scale = filters.sum_scale
            multiplier, shift = np.ones_like(filters.bias), np.zeros_like(filters.bias)
        else:
            end = self._rectified(end)
            multiplier, shift = fixed_point(filters.sum_scale / self.formats[end].steps)
        inputs = (self.tensors[node.inputs[0]].name,)
        parameters = filters.weight, filters.bias, multiplier, shift, window, groups, linear
        return q.IntConv(node.name, inputs, self._type(end), *parameters, filters.pruned), end
