"""Writes the IR as ONNX."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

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
    """Returns a channels-first model with a dynamic batch, whose tensors keep the graph's names."""
    writer = _Writer(graph)
    for node in graph.nodes:
        writer.write(node)
    inputs, outputs = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *graph.shapes[name]])]
        for name in (INPUT, graph.output)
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
        "dilations": window.dilation,
        "pads": window.pads,
    }


def _pads_too_wide(window: ops.Window) -> bool:
    """Says whether a pool's pads reach its kernel's size, which onnxruntime refuses."""
    return any(pad >= side for pad, side in zip(window.pads, window.kernel * 2, strict=True))


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.taken = set(graph.shapes)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def fresh(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def write(self, node: Node) -> None:
        def emit(op_type: str, *constants: Any, **attributes: Any) -> None:
            names = [self.fresh(f"{node.name}::{index}") for index in range(len(constants))]
            self.constants += map(numpy_helper.from_array, map(np.asarray, constants), names)
            inputs = [*node.inputs, *names]
            self.nodes.append(helper.make_node(op_type, inputs, [node.name], node.name, **attributes))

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
                gate = self.fresh(f"{node.name}::gate")
                self.nodes.append(helper.make_node("Sigmoid", node.inputs, [gate], gate))
                self.nodes.append(helper.make_node("Mul", [*node.inputs, gate], [node.name], node.name))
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
