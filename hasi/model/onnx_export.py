"""Writes the IR as ONNX."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hasi.errors import InputError
from hasi.files import write_whole
from hasi.model import ops
from hasi.model.graph import INPUT, Graph, Node

OPSET = 20
IR_VERSION = 9

# kind: (ONNX op, the attributes that hold its parameters)
_ACTIVATIONS: dict[str, tuple[str, tuple[str, ...]]] = {
    "relu": ("Relu", ()),
    "elu": ("Elu", ("alpha",)),
    "celu": ("Celu", ("alpha",)),
    "selu": ("Selu", ("alpha", "gamma")),
    "leaky_relu": ("LeakyRelu", ("alpha",)),
    "sigmoid": ("Sigmoid", ()),
    "tanh": ("Tanh", ()),
    "softplus": ("Softplus", ()),
    "softsign": ("Softsign", ()),
    "mish": ("Mish", ()),
    "erf": ("Erf", ()),
    "gelu": ("Gelu", ()),
    "hard_sigmoid": ("HardSigmoid", ("alpha", "beta")),
    "hard_swish": ("HardSwish", ()),
}


def to_onnx(graph: Graph) -> onnx.ModelProto:
    """Returns a channels-first model with a dynamic batch, whose tensors keep the graph's names.

    It has the IR's one input. Several outputs keep their own names and shapes.
    """
    if graph.tail or graph.missing_weights:
        raise InputError(f"{graph.name} has a tail or synthetic weights, so only its own file can hold it")
    writer, results = _Writer(graph), {graph.output: graph.shapes[graph.output]}
    for node in graph.nodes:
        writer.write(node)
    if isinstance(graph.nodes[-1].op, ops.Collect) and graph.outputs:
        results = writer.write_outputs(graph)
    inputs, outputs = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *part[name]]) for name in part]
        for part in ({INPUT: graph.input_shape}, results)
    )
    body = helper.make_graph(writer.nodes, graph.name, inputs, outputs, writer.constants)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(body, opset_imports=opsets, ir_version=IR_VERSION, producer_name="hasi")


def save_onnx(graph: Graph, path: str | Path) -> None:
    write_whole(Path(path), to_onnx(graph).SerializeToString())


def _window(window: ops.Window) -> dict[str, Any]:
    return {
        "kernel_shape": window.kernel,
        "strides": window.stride,
        "pads": window.pads,
        "dilations": window.dilation
        if max(window.dilation) > 1
        else None,  # onnxruntime's int8 pool has none
    }


def _pads_too_wide(window: ops.Window) -> bool:
    """Says whether a pool's pads reach its kernel's size, which onnxruntime refuses."""
    return any(pad >= side for pad, side in zip(window.pads, window.kernel * 2, strict=True))


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.shapes, self.taken = graph.shapes, set(graph.shapes)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def fresh(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def add(self, op_type: str, result: str, *inputs: Any, **attributes: Any) -> str:
        """Appends an ONNX node. An input is a tensor's name or a constant."""
        names = []
        for index, value in enumerate(inputs):
            names.append(value if isinstance(value, str) else self.fresh(f"{result}::{index}"))
            if not isinstance(value, str):
                self.constants.append(numpy_helper.from_array(np.asarray(value), names[-1]))
        self.nodes.append(helper.make_node(op_type, names, [result], result, **attributes))
        return result

    def write_outputs(self, graph: Graph) -> dict[str, ops.Shape]:
        """Takes each output from the last tensor. A tensor that has an output's name gives it up."""
        renamed = {port.name: self.fresh(port.name) for port in graph.outputs if port.name != INPUT}
        for names in (names for node in self.nodes for names in (node.input, node.output)):
            names[:] = [renamed.get(name, name) for name in names]
        results, last = {}, self.nodes[-1].output[0]
        for port in graph.outputs:
            name = self.fresh(INPUT) if port.name == INPUT else port.name
            self.add("Gather", name, last, port.positions.reshape(port.shape), axis=1)
            self.nodes[-1].name, results[name] = self.fresh(name), port.shape
        return results

    def write(self, node: Node) -> None:
        def emit(op_type: str, *constants: Any, **attributes: Any) -> None:
            self.add(op_type, node.name, *node.inputs, *constants, **attributes)

        def step(op_type: str, *inputs: Any, **attributes: Any) -> str:
            return self.add(op_type, self.fresh(f"{node.name}::{op_type}"), *inputs, **attributes)

        x = node.inputs[0]
        match node.op:
            case ops.Conv(weight, bias, window, groups):
                emit("Conv", weight, bias, group=groups, **_window(window))
            case ops.Linear(weight, bias):
                emit("Gemm", weight, bias, transB=1)
            case ops.Affine(scale, shift):
                emit(
                    "BatchNormalization", scale, shift, np.zeros_like(scale), np.ones_like(scale), epsilon=0.0
                )
            case ops.Activation("clip", bounds):
                emit("Clip", *map(np.float32, bounds))
            case ops.Activation("silu"):
                emit("Mul", step("Sigmoid", x))
            case ops.Activation("quantise", (size, low, high)):
                grid = np.float32(size), np.uint8(-low)
                if high - low < 255:
                    x = step("Clip", x, np.float32(low * size), np.float32(high * size))
                self.add("DequantizeLinear", node.name, step("QuantizeLinear", x, *grid), *grid)
            case ops.Activation("gelu_tanh"):
                emit("Gelu", approximate="tanh")
            case ops.Activation(kind, parameters):
                op_type, names = _ACTIVATIONS[kind]
                emit(op_type, **dict(zip(names, map(float, parameters), strict=False)))
            case ops.Softmax(log):
                emit("LogSoftmax" if log else "Softmax", axis=1)
            case ops.LocalResponseNorm(size, alpha, beta, bias):
                emit("LRN", size=size, alpha=alpha, beta=beta, bias=bias)
            case ops.MaxPool(window) | ops.AvgPool(window, True) if _pads_too_wide(window):
                fill = -np.inf if isinstance(node.op, ops.MaxPool) else 0
                padded = self.fresh(f"{node.name}::padded")
                self.write(Node(padded, ops.Pad(window.pads, value=fill), node.inputs))
                unpadded = replace(node.op, window=replace(window, pads=(0, 0, 0, 0)))
                self.write(Node(node.name, unpadded, (padded,)))
            case ops.MaxPool(window):
                emit("MaxPool", **_window(window))
            case ops.AvgPool(window, counts_padding):
                emit("AveragePool", count_include_pad=int(counts_padding), **_window(window))
            case ops.Add():
                emit("Add")
            case ops.Concat():
                emit("Concat", axis=1)
            case ops.Flatten():
                emit("Flatten")
            case ops.Multiply():
                emit("Mul")
            case ops.Unflatten(shape):
                emit("Reshape", [-1, *shape])
            case ops.SelectChannels(channels):
                emit("Gather", channels, axis=1)
            case ops.Pad((top, left, bottom, right), mode, value):
                pads = [0, 0, top, left, 0, 0, bottom, right]
                emit("Pad", pads, np.float32(value), mode="edge" if mode == "replicate" else mode)
            case ops.Normalise(groups, by_pixel, epsilon):
                shape = self.shapes[x]
                parts = step("Reshape", x, [0, groups, shape[0] // groups, -1])
                parts = step("Transpose", parts, perm=[0, 1, 3, 2]) if by_pixel else parts
                ones, axis = np.ones(1, np.float32), 3 if by_pixel else 2
                parts = step("LayerNormalization", parts, ones, axis=axis, epsilon=epsilon)
                parts = step("Transpose", parts, perm=[0, 1, 3, 2]) if by_pixel else parts
                self.add("Reshape", node.name, parts, [-1, *shape])
            case ops.Resize(settings=settings):
                attributes = dict(settings)
                given = {"roi": np.float32, "scales": np.float32, "sizes": np.int64}
                values = [
                    np.array(attributes.pop(k), kind) if k in attributes else "" for k, kind in given.items()
                ]
                emit("Resize", *values, axes=[2, 3], **attributes)
            case ops.DepthToSpace((down, across), interleaved, crop):
                if down == across:
                    x = step("DepthToSpace", x, blocksize=down, mode="DCR" if interleaved else "CRD")
                else:
                    (depth, height, width), order = self.shapes[x], [0, 3, 4, 1, 5, 2]
                    x = step("Gather", x, node.op.sources(depth), axis=1)
                    x = step(
                        "Reshape", step("Transpose", x, perm=order), [0, -1, height * down, width * across]
                    )
                self.add("Pad", node.name, x, [0, 0, -crop[0], -crop[1], 0, 0, -crop[2], -crop[3]])
            case ops.Collect():
                self.add("Concat", node.name, *(step("Flatten", name) for name in node.inputs), axis=1)
