"""Reads an untrusted ONNX file into the IR. Nothing in the file is executed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from hasi.errors import InputError
from hasi.model.from_onnx import elementwise, layers, layout, limits
from hasi.model.from_onnx.call import MIXES_IMAGES, Call, Value
from hasi.model.from_onnx.constants import FOLDABLE, Constants
from hasi.model.from_onnx.file import read_model
from hasi.model.from_onnx.fusion import fuse
from hasi.model.from_onnx.views import View, ViewBuilder
from hasi.model.graph import INPUT, Graph

CONVERTERS = layers.CONVERTERS | elementwise.CONVERTERS | layout.CONVERTERS

_SUPPORTED = {*CONVERTERS, *FOLDABLE, "If"}
_STANDARD_DOMAINS = ("", "ai.onnx")
_QUANTISED_WORDS = ("Quant", "quant", "QLinear", "QGemm", "Integer", "Int8", "NBits")
_MALFORMED = (
    *(ValueError, LookupError, TypeError, AttributeError, ArithmeticError, OSError, RuntimeError),
    *(onnx.checker.ValidationError, onnx.shape_inference.InferenceError, onnx.defs.SchemaError),
    AssertionError,  # how onnx's reference ops check their arguments
)


def load_onnx(path: Path) -> Graph:
    return import_model(read_model(path), path.stem, path)


def import_model(model: onnx.ModelProto, name: str, path: Path | None = None) -> Graph:
    """Converts an ONNX model to the IR.

    A channels-last model becomes a channels-first graph, and a 1x1 map of class scores a vector.
    """
    with np.errstate(all="ignore"):
        return _Importer(model, str(path or name), path).build(name)


class _Importer:
    def __init__(self, model: onnx.ModelProto, label: str, path: Path | None) -> None:
        self.label, self.graph = label, model.graph
        with self.blaming("the model"):
            self.opset = _opset(model)
            if len(outputs := [entry.name for entry in self.graph.output]) != 1:
                raise ValueError(f"it has outputs {outputs}; export it with the class scores alone")
        self.nodes = self.supported_nodes(self.graph)  # first, since a quantised model's input may be odd too
        self.memory = limits.Budget(limits.MAX_IMPORT_BYTES, "bytes of constants and tables")
        self.constants = Constants(path, self.opset, self.memory)
        with self.blaming("the input"):
            image, (self.batch, *shape) = _image_input(self.graph)
            last = len(shape) == 3 and shape[2] in (1, 3) and shape[0] not in (1, 3)
            self.builder = ViewBuilder((shape[2], *shape[:2]) if last else (1, *shape)[-3:], self.memory)
        self.values: dict[str, Value] = {
            image: self.builder.whole(INPUT).channels_last(last).reshaped(1, *shape)
        }

    @contextmanager
    def blaming(self, part: str) -> Iterator[None]:
        try:
            yield
        except _MALFORMED as error:
            reason = error if isinstance(error, ValueError) else f"it is malformed ({error!r})"
            raise InputError(f"{self.label}: cannot import {part}: {reason}") from error

    def build(self, name: str) -> Graph:
        builder = self.builder
        with self.blaming("the output"):
            (output,) = self.run(self.graph, self.nodes)
            if not isinstance(output, View):
                raise ValueError("it is not computed from the image")
            if len(sizes := [size for size in output.shape if size > 1]) < 2:
                output = output.reshaped(1, -1)
            elif len(output.shape) != 4 or output.shape[0] != 1:  # a mask or a table of boxes is no vector
                output = output.reshaped(1, sizes[0], sizes[1], -1)
            builder.source = "output"
            final = builder.settle(output.channels_first(builder.is_channels_last(output)))
            if not (nodes := fuse(builder.nodes, builder.shapes, final)):
                raise ValueError("it is the image itself")
        return Graph(name, builder.shapes[INPUT], nodes, self.batch)

    def supported_nodes(self, graph: onnx.GraphProto) -> list[onnx.NodeProto]:
        """Returns the nodes that the outputs depend on. Others are never looked at."""
        needed, nodes = {entry.name for entry in graph.output}, []
        for node in reversed(graph.node):
            if not needed.isdisjoint(node.output):
                needed.update(filter(None, _reads(node)))
                nodes.append(node)
        nodes.reverse()
        unknown = [n for n in nodes if n.domain not in _STANDARD_DOMAINS or n.op_type not in _SUPPORTED]
        quantised = [n for n in unknown if any(word in str(n.op_type) for word in _QUANTISED_WORDS)]
        if quantised:
            with self.blaming(_describe(quantised[0])):
                raise ValueError("the model is already quantised; give the float one")
        if unknown:
            others = sorted({str(node.op_type) for node in unknown} - {unknown[0].op_type})
            domain = f" of domain {unknown[0].domain!r}" if unknown[0].domain else ""
            with self.blaming(_describe(unknown[0])):
                raise ValueError(f"unsupported op{domain}" + (f"; so are {others[:10]}" if others else ""))
        return nodes

    def run(self, graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> list[Value]:
        outputs = [entry.name for entry in graph.output]
        needed = {*outputs, *(name for node in nodes for name in _reads(node))}
        for tensor in graph.initializer:
            if tensor.name in needed:
                with self.blaming(f"tensor {tensor.name!r}"):
                    self.values[tensor.name] = self.constants.read(tensor)
        for node in nodes:
            with self.blaming(_describe(node)):
                self.values.update(zip(node.output, self.convert(node), strict=False))
        return [self.look_up(name) for name in outputs]

    def look_up(self, name: str) -> Value:
        if name not in self.values:
            raise ValueError(f"it reads {name!r}, which no earlier node computes in a supported way")
        if isinstance(value := self.values[name], View) and not value.size:
            raise ValueError(f"it reads {name!r}, which is empty")
        return value

    def convert(self, node: onnx.NodeProto) -> Sequence[Value]:
        inputs = [self.look_up(name) if name else None for name in node.input]
        arrays = {name: v for name, v in zip(node.input, inputs, strict=True) if isinstance(v, np.ndarray)}
        constant = not any(isinstance(value, View) for value in inputs)
        if constant and node.op_type in FOLDABLE:
            return self.constants.fold(node, arrays)
        if constant and node.op_type == "If":  # PyTorch guards a squeeze with one
            branch = _attributes(node)["then_branch" if arrays[node.input[0]].item() else "else_branch"]
            return self.run(branch, self.supported_nodes(branch))
        if node.op_type not in CONVERTERS:
            raise ValueError("this op is supported only on constants, and its input depends on the image")
        self.memory.charge(sum(4 * array.size for array in arrays.values()))  # many nodes may copy one
        self.builder.source = _name(node)
        outputs = sum(map(bool, node.output))
        call = Call(node.op_type, inputs, _attributes(node), outputs, self.opset, self.batch, self.builder)
        result = CONVERTERS[node.op_type](call)
        results = [result] if isinstance(result, View | np.ndarray) else result
        for view in (value for value in results if isinstance(value, View)):
            if self.batch > 1 and view.shape[:1] != (1,):
                raise ValueError(MIXES_IMAGES)
            self.builder.charge_if_copied(view)
        return results


def _opset(model: onnx.ModelProto) -> int:
    opset = max(
        (entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS), default=1
    )
    if opset > (known := onnx.defs.onnx_opset_version()):
        raise ValueError(f"it has opset {opset}, and the installed onnx package knows up to {known}")
    if model.graph.sparse_initializer:
        raise ValueError("it stores sparse tensors; save the weights dense, with their zeros")
    return opset


def _image_input(graph: onnx.GraphProto) -> tuple[str, list[int]]:
    """Returns the input's name and shape, with 1 for a dynamic batch."""
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [entry for entry in graph.input if entry.name not in weights]
    if len(inputs) != 1:
        raise ValueError(f"a model must take one image, not {[entry.name for entry in inputs[:10]]}")
    image = inputs[0].type.tensor_type
    if image.elem_type not in layout.FLOAT_TYPES:
        element = onnx.TensorProto.DataType.Name(image.elem_type)
        raise ValueError(f"its type is {element}; export the model with a floating-point input")
    sizes = [dimension.dim_value for dimension in image.shape.dim]
    if len(sizes) not in (3, 4) or min(sizes[1:]) < 1:
        shape = " x ".join(str(size) if size > 0 else "?" for size in sizes)
        raise ValueError(f"its shape is {shape or 'unknown'}; export it for a batch of images of fixed size")
    return inputs[0].name, [max(sizes[0], 1), *sizes[1:]]


def _name(node: onnx.NodeProto) -> str:
    return str(node.name or next(filter(None, node.output)))


def _describe(node: onnx.NodeProto) -> str:
    return f"node {_name(node)!r} of type {node.op_type!r}"


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """Returns the node's inputs, and what its branches read."""
    yield from node.input
    for attribute in node.attribute if node.op_type == "If" else ():
        yield from (entry.name for entry in attribute.g.output)
        for inner in attribute.g.node:
            yield from _reads(inner)


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}
