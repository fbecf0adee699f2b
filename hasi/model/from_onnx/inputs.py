"""An ONNX model's inputs: their sizes, and their places in the IR's one (channels, height, width) input."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, prod

import numpy as np
import onnx
from onnx import TensorProto

from hasi.data.preprocess import PICTURE_CHANNELS
from hasi.model.from_onnx import limits
from hasi.model.from_onnx.layout import FLOAT_TYPES
from hasi.model.from_onnx.views import View, ViewBuilder
from hasi.model.graph import INPUT
from hasi.model.ops import Shape

_TAKE_WEIGHTS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu")


@dataclass(frozen=True)
class Input:
    name: str
    batch: int  # 1 if it is dynamic
    shape: Shape  # without the batch
    takes_bytes: bool

    @property
    def is_channels_last(self) -> bool:
        shape = self.shape
        return len(shape) == 3 and shape[2] in PICTURE_CHANNELS and shape[0] not in PICTURE_CHANNELS

    @property
    def map_shape(self) -> Shape:
        """Its (channels, height, width), going by its sizes alone."""
        if self.is_channels_last:
            return (self.shape[2], *self.shape[:2])
        return (1, *self.shape)[-3:] if len(self.shape) > 1 else (*self.shape, 1, 1)


def unsupplied_weights(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Returns the inputs, after the first, that layers read as weights, as when none were exported."""
    stored, weights = {tensor.name for tensor in graph.initializer}, set[str]()
    for node in reversed(graph.node):
        if node.op_type in _TAKE_WEIGHTS or str(node.op_type).endswith("Normalization"):
            weights.update(node.input[1:])
        elif node.op_type in ("Identity", "Transpose") and weights.intersection(node.output):
            weights.update(node.input)
    return [entry for entry in [e for e in graph.input if e.name not in stored][1:] if entry.name in weights]


def read_inputs(graph: onnx.GraphProto, input_shape: Sequence[int] | None) -> list[Input]:
    """`input_shape`, as (channels, height, width), fills in dynamic sizes."""
    weights = {tensor.name for tensor in (*graph.initializer, *unsupplied_weights(graph))}
    inputs = [_read(entry, input_shape) for entry in graph.input if entry.name not in weights]
    if not 1 <= len(inputs) <= limits.MAX_PORTS or len({each.batch for each in inputs}) > 1:
        raise ValueError(f"a model must take from 1 to {limits.MAX_PORTS} inputs, with one batch size")
    return inputs


def _read(entry: onnx.ValueInfoProto, input_shape: Sequence[int] | None) -> Input:
    tensor, name = entry.type.tensor_type, entry.name
    if tensor.elem_type not in (*FLOAT_TYPES, TensorProto.UINT8):
        element = TensorProto.DataType.Name(tensor.elem_type)
        raise ValueError(f"the type of {name!r} is {element}; export it as floating point or uint8")
    sizes = [max(size.dim_value, 0) for size in tensor.shape.dim] if tensor.HasField("shape") else [0] * 4
    stated = f"the shape of {name!r} is {' x '.join(str(size or '?') for size in sizes) or 'empty'}"
    if len(sizes) not in (2, 3, 4):
        raise ValueError(f"{stated}; export it for a batch of images, signals or vectors")
    shape = tuple(sizes[1:])
    if not all(shape):
        if input_shape is None:
            raise ValueError(f"{stated}; give its dynamic sizes with --input-shape C,H,W")
        channels, height, width = input_shape
        forms: list[Shape] = [(channels, height, width), (height, width, channels), (prod(input_shape),)]
        forms += [(height, width)] * (channels == 1) + [(channels, width), (width, channels)] * (height == 1)
        same_rank = [form for form in forms if len(form) == len(shape)]
        fitting = [form for form in same_rank if all(s in (0, f) for s, f in zip(shape, form, strict=True))]
        if not fitting:
            raise ValueError(f"{stated}, which --input-shape {channels},{height},{width} does not fit")
        shape = fitting[0]
    limits.check_size(shape)
    return Input(name, max(sizes[0], 1), shape, tensor.elem_type == TensorProto.UINT8)


def lay_out(inputs: Sequence[Input], memory: limits.Budget) -> tuple[ViewBuilder, dict[str, View]]:
    """Returns a builder, and each input as a view of its input tensor.

    Inputs take channels in turn. One of another height and width than the largest fills its own row by row.
    """
    sides = max(inputs, key=lambda each: prod(each.shape)).map_shape[1:]
    counts = [ceil(prod(each.shape) / prod(sides)) for each in inputs]
    builder, views = ViewBuilder((sum(counts), *sides), memory), {}
    for each, start in zip(inputs, np.cumsum([0, *counts]) * prod(sides), strict=False):
        table = builder.whole(INPUT).positions.ravel()[start : start + prod(each.shape)]
        view = View(INPUT, table.reshape(1, *each.map_shape)).channels_last(each.is_channels_last)
        views[each.name] = view.reshaped(1, *each.shape)
    return builder, views


def lay_out_as_read(sole: Input, read: View, memory: limits.Budget) -> tuple[ViewBuilder, dict[str, View]]:
    """As `lay_out`, in the order in which the first convolution or pool has `read` the flat input."""
    channels, *sides = read.shape[1:]
    builder = ViewBuilder((channels, *(1, *sides)[-2:]), memory)
    whole, order = builder.whole(INPUT), np.argsort(read.positions.ravel()).astype(np.int32)
    for last in (False, True):  # a table that is a plain transposition costs nothing later
        if np.array_equal(whole.channels_last(last).positions.ravel(), order):
            return builder, {sole.name: whole.channels_last(last).reshaped(1, *sole.shape)}
    return builder, {sole.name: View(INPUT, order.reshape(1, *sole.shape))}
