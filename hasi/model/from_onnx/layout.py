"""Converters for the ops that move values, or tell their shape, and compute nothing."""

from dataclasses import replace
from math import prod

import numpy as np
from onnx import TensorProto

from hasi.model import ops
from hasi.model.from_onnx import limits
from hasi.model.from_onnx.call import MIXES_IMAGES, Call, Converter, Value
from hasi.model.from_onnx.elementwise import affine
from hasi.model.from_onnx.views import UnsupportedError, View

FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate"}


def _concat(call: Call) -> View:
    builder, views = call.builder, [call.view(index) for index in range(len(call.inputs))]
    axis, shape = call.axis(call.attributes.get("axis", 1)), views[0].shape
    if len(views) == 1:
        return views[0]
    last = axis == 3 and builder.is_channels_last(views[0])
    if len(shape) in (2, 4) and shape[0] == 1 and (axis == 1 or last):
        tensors = [builder.settle(view.channels_first(last)) for view in views]
        return builder.add(ops.Concat(), *tensors).channels_last(last)
    limits.check_size([sum(view.size for view in views)])
    if len({view.tensor for view in views}) == 1:
        return View(views[0].tensor, np.concatenate([view.positions for view in views], axis))
    views = [builder.covering(view) for view in views]
    tensors = [view.tensor for view in views]
    if len({builder.shapes[tensor][1:] for tensor in tensors}) > 1:
        tensors = [builder.flattened(tensor) for tensor in tensors]
    starts = np.cumsum([0, *(view.size for view in views[:-1])]).tolist()
    tables = [view.positions + start for view, start in zip(views, starts, strict=True)]
    return View(builder.add(ops.Concat(), *tensors).tensor, np.concatenate(tables, axis))


def _pad(call: Call) -> View:
    builder, view = call.builder, call.view()
    amounts = np.zeros((2, len(view.shape)), np.int64)
    amounts[:, call.integers(3, default=range(len(view.shape)))] = np.reshape(
        call.integers(1, "pads"), (2, -1)
    )
    if amounts[:, 0].any():
        raise UnsupportedError("it pads the batch")
    cuts, amounts = np.minimum(amounts, 0).T.tolist(), np.maximum(amounts, 0)
    kept = tuple(slice(-before, after or None) for before, after in cuts)
    view, pairs = View(view.tensor, view.positions[kept]), amounts.T.tolist()
    if not amounts.any() or not view.size:
        return view
    limits.check_size([size + sum(pair) for size, pair in zip(view.shape, pairs, strict=True)])
    if (mode := call.attributes.get("mode", "constant")) == "wrap":
        return View(view.tensor, np.pad(view.positions, pairs, "wrap"))
    if len(view.shape) == 3 and mode in _PAD_MODES:  # a signal is a map of one row
        pads = np.insert(amounts, 2, 0, axis=1).ravel()
        inputs: list[Value | None] = [view.reshaped(*view.shape[:2], 1, -1), pads, *call.inputs[2:3]]
        padded = _pad(replace(call, inputs=inputs))
        return View(padded.tensor, padded.positions[:, :, 0])
    if len(view.shape) != 4 or mode not in _PAD_MODES:
        raise UnsupportedError("only constant, reflect, edge and wrap padding of a feature map is supported")
    value = float(np.asarray(call.constant(2, "value", 0)).item()) if mode == "constant" else 0.0
    last = builder.is_channels_last(view)
    (before, after), (top, bottom), (left, right) = (
        pairs[axis] for axis in ((3, 1, 2) if last else (1, 2, 3))
    )
    view = view.channels_first(last)
    if top or left or bottom or right:
        op = ops.Pad((top, left, bottom, right), _PAD_MODES[mode], value)
        view = builder.whole(builder.move(op, builder.settle(view)))
    if before or after:  # as in the shortcuts of CIFAR ResNets
        if mode != "constant":
            raise UnsupportedError("channels can only be padded with a constant")
        real = np.pad(np.ones(view.shape[1], np.float32), (before, after))[:, None, None]
        view = View(view.tensor, np.pad(view.positions, [(0, 0), (before, after), (0, 0), (0, 0)], "edge"))
        view = affine(call, view, real, (1 - real) * np.float32(value))
    return view.channels_last(last)


def _transpose(call: Call) -> View:
    axes = call.attributes.get("perm", range(len(call.view().shape))[::-1])
    if call.batch > 1 and axes[0] != 0:
        raise ValueError(MIXES_IMAGES)
    return call.view().transposed(*axes)


def _full_shape(call: Call) -> ops.Shape:
    if not isinstance(view := call.inputs[0], View):
        return call.constant(0).shape
    return (call.batch, *view.shape[1:]) if call.batch > 1 else view.shape


def _reshape(call: Call) -> View:
    old = _full_shape(call)
    sizes = [old[axis] if size == 0 else size for axis, size in enumerate(call.integers(1, "shape"))]
    sizes = [prod(old) // -prod(sizes) if size == -1 else size for size in sizes]
    if prod(sizes) != prod(old) or min(sizes, default=1) < 1:
        raise ValueError(f"it reshapes {list(old)} to {call.integers(1, 'shape')}")
    if call.batch > 1 and sizes[0] != call.batch:
        raise ValueError(MIXES_IMAGES)
    return call.view().reshaped(*([1, *sizes[1:]] if call.batch > 1 else sizes))


def _flatten(call: Call) -> View:
    view, axis = call.view(), call.attributes.get("axis", 1)
    return view.reshaped(prod(view.shape[: axis if axis == len(view.shape) else call.axis(axis)]), -1)


def _squeeze(call: Call) -> View:
    ones = [axis for axis, size in enumerate(_full_shape(call)) if size == 1]
    axes = tuple(map(call.axis, call.integers(1, "axes", []) or ones))
    return View(call.view().tensor, call.view().positions.squeeze(axes))


def _unsqueeze(call: Call) -> View:
    view, axes = call.view(), call.integers(1, "axes")
    rank = len(view.shape) + len(axes)
    return View(view.tensor, np.expand_dims(view.positions, [call.axis(axis, rank) for axis in axes]))


def _slice(call: Call) -> View:
    view, starts, ends = call.view(), call.integers(1, "starts"), call.integers(2, "ends")
    axes, steps = call.integers(3, "axes", range(len(starts))), call.integers(4, default=[1] * len(starts))
    shape, slices = _full_shape(call), [slice(None)] * len(view.shape)
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        part = slice(max(start, -shape[axis]), end, step)  # ONNX clamps a backward start, and Python does not
        if range(shape[axis])[part] != range(shape[axis]):
            slices[call.axis(axis)] = part
    return View(view.tensor, view.positions[tuple(slices)])


def _gather(call: Call) -> View:
    view, indices, axis = call.view(), call.constant(1), call.axis(call.attributes.get("axis", 0))
    limits.check_size([view.size // view.shape[axis], indices.size])
    return View(view.tensor, np.asarray(view.positions.take(indices, axis)))


def _gather_nd(call: Call) -> View:
    """PyTorch's dynamo exporter writes `x[:, [2, 1, 0]]` with this."""
    view, indices = call.view(), np.moveaxis(call.constant(1), -1, 0)
    if call.attributes.get("batch_dims") or call.batch > 1:
        raise ValueError(MIXES_IMAGES)
    limits.check_size([*indices.shape[1:], *view.shape[len(indices) :]])
    return View(view.tensor, np.asarray(view.positions[tuple(indices)]))


def _split(call: Call) -> list[Value]:
    view, axis = call.view(), call.axis(call.attributes.get("axis", 0))
    length = view.shape[axis]
    part = -(-length // call.outputs)
    sizes = call.integers(1, "split", [part] * (call.outputs - 1) + [length - part * (call.outputs - 1)])
    if sum(sizes) != length or min(sizes) < 0:
        raise ValueError(f"its parts {sizes} do not make up {length}")
    return [View(view.tensor, table) for table in np.split(view.positions, np.cumsum(sizes)[:-1], axis)]


def _expand(call: Call) -> View:
    shape = call.integers(1)
    if len(shape) == len(call.view().shape) and call.batch > 1 and shape[0] == call.batch:
        shape[0] = 1
    return call.broadcast(call.view(), shape)


def _tile(call: Call) -> View:
    view, repeats = call.view(), call.integers(1)
    limits.check_size([size * count for size, count in zip(view.shape, repeats, strict=True)])
    return View(view.tensor, np.tile(view.positions, repeats))


def _space_to_depth(call: Call) -> View:
    (count, channels, height, width), side = call.view().shape, call.attributes["blocksize"]
    blocks = call.view().reshaped(count, channels, height // side, side, width // side, side)
    order = (0, 1, 3, 5, 2, 4) if call.attributes.get("mode") == "CRD" else (0, 3, 5, 1, 2, 4)
    return blocks.transposed(*order).reshaped(count, -1, height // side, width // side)


def _shape(call: Call) -> np.ndarray:
    return np.array(_full_shape(call)[call.attributes.get("start") : call.attributes.get("end")], np.int64)


def _cast(call: Call) -> View:
    if call.attributes["to"] not in FLOAT_TYPES:
        raise UnsupportedError("only casts to floating point are supported")
    return call.view()


def _cast_like(call: Call) -> Value:
    value, like = call.inputs
    if isinstance(like, np.ndarray) and like.dtype.kind in "biu":
        raise UnsupportedError("only casts to floating point are supported")
    return value if isinstance(value, View) else np.asarray(value, np.float32)


def _dropout(call: Call) -> View:
    if call.constant(2, default=False):
        raise ValueError("it is in training mode; export the model for inference")
    return call.view()


CONVERTERS: dict[str, Converter] = {
    "Concat": _concat,
    "Pad": _pad,
    "Transpose": _transpose,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Slice": _slice,
    "Gather": _gather,
    "GatherND": _gather_nd,
    "Split": _split,
    "Expand": _expand,
    "Tile": _tile,
    "SpaceToDepth": _space_to_depth,
    "Shape": _shape,
    "Size": lambda call: np.array(prod(_full_shape(call)), np.int64),
    "Cast": _cast,
    "CastLike": _cast_like,
    "Dropout": _dropout,
    "Identity": Call.view,
}
