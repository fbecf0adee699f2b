"""Converters for the ops that combine many values: convolutions, matrix products, pools and softmax."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

import numpy as np

from hasi.model import ops
from hasi.model.from_onnx import limits
from hasi.model.from_onnx.call import Call, Converter, finite
from hasi.model.from_onnx.elementwise import affine
from hasi.model.from_onnx.views import UnsupportedError, View, ViewBuilder

_NO_PADS = (0, 0, 0, 0)


def also_1d(converter: Callable[[Call], View]) -> Converter:
    """Extends the converter of a two-dimensional window to signals, which become maps of one row."""

    def convert(call: Call) -> View:
        if len(call.view().shape) != 3:
            return converter(call)
        inputs, attributes = list(call.inputs), dict(call.attributes)
        inputs[0] = call.view().reshaped(*call.view().shape[:2], 1, -1)
        if len(inputs) > 1:
            inputs[1] = np.expand_dims(call.constant(1), 2)
        for name in attributes.keys() & {"kernel_shape", "strides", "dilations", "output_shape"}:
            attributes[name] = [1, *attributes[name]]
        for name in attributes.keys() & {"pads", "output_padding"}:
            attributes[name] = [size for each in attributes[name] for size in (0, each)]
        result = converter(replace(call, inputs=inputs, attributes=attributes))
        return result.reshaped(*result.shape[:2], -1)

    return convert


def stated_window(call: Call, kernel: tuple[int, ...]) -> ops.Window:
    """Returns the window that a node's attributes give, before any `auto_pad`."""
    shape, get = call.view().shape, call.attributes.get
    if len(shape) != 4 or len(kernel) != 2:
        raise UnsupportedError("only one- and two-dimensional windows are supported")
    (down, across), (gap_y, gap_x) = get("strides") or (1, 1), get("dilations") or (1, 1)
    top, left, bottom, right = get("pads") or _NO_PADS
    if min(*kernel, down, across, gap_y, gap_x) < 1 or min(top, left, bottom, right) < 0:
        raise ValueError("its kernel, strides and dilations must be positive, and its pads not negative")
    return ops.Window((kernel[0], kernel[1]), (down, across), (gap_y, gap_x), (top, left, bottom, right))


def _window(call: Call, kernel: tuple[int, ...]) -> ops.Window:
    window, shape, get = stated_window(call, kernel), call.view().shape, call.attributes.get
    if (auto_pad := get("auto_pad") or "NOTSET") != "NOTSET":
        if auto_pad not in ("VALID", "SAME_UPPER", "SAME_LOWER") or (
            auto_pad == "VALID" and any(window.pads)
        ):
            raise ValueError(f"its auto_pad {auto_pad!r} is unknown, or conflicts with its pads")
        if auto_pad != "VALID":
            totals = [window.span(i) - 1 - (n - 1) % window.stride[i] for i, n in enumerate(shape[2:])]
            if min(totals) < -1:
                raise ValueError("runtimes differ on auto_pad with such long strides; give explicit pads")
            y, x = (max(total, 0) for total in totals)
            top, left = (total // 2 if auto_pad == "SAME_UPPER" else total - total // 2 for total in (y, x))
            window = replace(window, pads=(top, left, y - top, x - left))
    _check_padded_size(call, window)
    return window


def _check_padded_size(call: Call, window: ops.Window) -> None:
    _, channels, *sides = call.view().shape
    limits.check_size([channels, *(side + sum(window.pads[axis::2]) for axis, side in enumerate(sides))])


def _widened(window: ops.Window, pads: tuple[int, ...]) -> ops.Window:
    top, left, bottom, right = (own + extra for own, extra in zip(window.pads, pads, strict=True))
    return replace(window, pads=(top, left, bottom, right))


def _before_zero_padding(builder: ViewBuilder, tensor: str) -> tuple[str, tuple[int, ...]]:
    node = builder.nodes.get(tensor)
    if node and isinstance(node.op, ops.Pad) and node.op == ops.Pad(node.op.pads) and min(node.op.pads) >= 0:
        return node.inputs[0], node.op.pads
    return tensor, _NO_PADS


def _conv(call: Call) -> View:
    weight, groups = call.floats(1), call.attributes.get("group", 1)
    window, bias = _window(call, weight.shape[2:]), call.floats(2, np.zeros(len(weight)))
    if bias.shape != weight.shape[:1] or groups < 1 or len(weight) % groups:
        raise ValueError(f"its bias or its {groups} groups do not fit its {len(weight)} filters")
    if tuple(call.attributes.get("kernel_shape", window.kernel)) != window.kernel:
        raise ValueError(f"its kernel_shape differs from that of its weights, {list(window.kernel)}")
    tensor, pads = _before_zero_padding(call.builder, call.builder.settle(call.view()))
    return call.builder.add(ops.Conv(weight, bias, _widened(window, pads), groups), tensor)


def _linear(call: Call) -> View:
    builder, view, get = call.builder, call.view(), call.attributes.get
    weight = call.floats(1) if get("transB") else call.floats(1).T
    if get("transA") or weight.ndim != 2:
        raise UnsupportedError("only a product with one constant matrix on the right is supported")
    # Before opset 29, Gemm takes a matrix. Caffe2 gives it feature maps, and a squeeze may drop the batch.
    if call.op_type == "Gemm" and call.opset < 29:
        view = view.reshaped(view.shape[0] if len(view.shape) > 1 else 1, -1)
    if weight.shape[1] != view.shape[-1]:
        raise ValueError(f"it takes {weight.shape[1]} features, not {view.shape[-1]}")
    if (offsets := call.floats(2, 0.0)).size != prod(offsets.shape[-1:]):
        raise UnsupportedError("only a bias with one value for each output feature is supported")
    bias = finite(np.broadcast_to(offsets.ravel(), len(weight)) * np.float32(get("beta", 1)))
    if get("alpha", 1) != 1:
        weight = finite(weight * np.float32(get("alpha")))
    if view.size != view.shape[-1]:
        return _pointwise(builder, view, weight, bias)
    order = np.argsort(view.positions.ravel())  # reading features in the IR's order undoes channels-last
    if np.any(np.diff(order) != 1):
        weight = weight[:, order]
    tensor = builder.settle(View(view.tensor, view.positions.ravel()[None, order]))
    result = builder.add(ops.Linear(np.ascontiguousarray(weight), bias), tensor)
    return result.reshaped(*view.shape[:-1], -1)


def _pointwise(builder: ViewBuilder, view: View, weight: ops.Floats, bias: ops.Floats) -> View:
    """Applies a matrix to each pixel's channels, as Keras's Dense does on a feature map."""
    view = builder.covering(view)
    channels, *sides = builder.shapes[view.tensor]
    builder.memory.charge(view.positions.nbytes)
    area, rows = prod(sides), view.positions.reshape(-1, view.shape[-1])
    pixels, order = rows[:, :1] % area, rows[0] // area
    if channels != len(order) or not np.array_equal(rows, pixels + order * area):
        raise UnsupportedError(f"it reads shape {list(view.shape)}, not one vector for each image or pixel")
    weight = np.ascontiguousarray(weight[:, np.argsort(order)])[..., None, None]
    result = builder.add(ops.Conv(weight, bias, ops.Window((1, 1))), view.tensor)
    positions = pixels + np.arange(len(weight), dtype=np.int32) * area
    return View(result.tensor, positions.reshape(*view.shape[:-1], -1))


def _pool_window(call: Call) -> tuple[ops.Window, tuple[int, ...]]:
    """Returns the window, and the pads that `ceil_mode` adds.

    It adds no window that starts beyond the input.
    """
    window, overhang = _window(call, call.attributes["kernel_shape"]), [0, 0, 0, 0]
    for axis, size in enumerate(call.view().shape[2:]):
        spare = size + sum(window.pads[axis::2]) - window.span(axis)
        missing = -spare % window.stride[axis]
        if (
            window.pads[axis] >= window.span(axis)
            or spare - spare % window.stride[axis] >= size + window.pads[axis]
        ):
            raise ValueError("one of its windows holds only padding")
        if call.attributes.get("ceil_mode") and spare + missing < size + window.pads[axis]:
            overhang[2 + axis] = missing
    auto_pad = call.attributes.get("auto_pad") or "NOTSET"
    if (auto_pad != "NOTSET" and any(overhang)) or ("SAME" in auto_pad and window.dilation != (1, 1)):
        raise ValueError("runtimes differ on auto_pad with ceil_mode or dilations; give explicit pads")
    _check_padded_size(call, _widened(window, tuple(overhang)))
    return window, tuple(overhang)


def _max_pool(call: Call) -> View:
    builder, window = call.builder, _widened(*_pool_window(call))
    tensor = builder.settle(call.view())
    unpadded, pads = _before_zero_padding(builder, tensor)
    if (
        unpadded in builder.nodes
        and isinstance(before := builder.nodes[unpadded].op, ops.Activation)
        and before.never_negative
        and window.dilation == (1, 1)
        and max(_widened(window, pads).pads) < min(window.kernel)
    ):
        tensor, window = unpadded, _widened(window, pads)
    return builder.add(ops.MaxPool(window), tensor)


def _average_pool(call: Call) -> View:
    builder, (window, overhang) = call.builder, _pool_window(call)
    if window.dilation != (1, 1):
        raise ValueError("dilated average pooling is not supported")
    if window == ops.Window((1, 1)):  # an adaptive pool whose input has the right size already
        return call.view()
    tensor = builder.settle(call.view())
    counts_padding = bool(call.attributes.get("count_include_pad")) or not any(window.pads)
    if counts_padding and not any(overhang):
        tensor, pads = _before_zero_padding(builder, tensor)
        return builder.add(ops.AvgPool(_widened(window, pads)), tensor)
    if counts_padding and any(window.pads):  # the pads count and the overhang does not
        tensor, window = builder.move(ops.Pad(window.pads), tensor), replace(window, pads=_NO_PADS)
    return builder.add(ops.AvgPool(_widened(window, overhang), counts_padding=False), tensor)


def _global_pool(call: Call) -> View:
    pool = ops.MaxPool if call.op_type == "GlobalMaxPool" else ops.AvgPool
    view = call.view()
    if len(view.shape) == 3:  # a one-dimensional pool, over a map whose height and width were joined
        return _reduced(call, [2], pool).reshaped(*view.shape[:2], 1)
    return call.builder.add(pool(_window(call, view.shape[2:])), call.builder.settle(view))


def _reduce(call: Call) -> View:
    shape, axes = call.view().shape, call.integers(1, "axes", [])
    if not axes and call.attributes.get("noop_with_empty_axes"):
        return call.view()
    axes = sorted({call.axis(axis) for axis in axes or range(len(shape))})
    result = _reduced(call, axes, ops.MaxPool if call.op_type == "ReduceMax" else ops.AvgPool)
    if call.attributes.get("keepdims", 1):
        result = result.reshaped(*(1 if axis in axes else size for axis, size in enumerate(shape)))
    count = call.view().size // result.size
    return affine(call, result, count, 0) if call.op_type == "ReduceSum" else result


def _reduced(call: Call, axes: list[int], pool: type[ops.MaxPool | ops.AvgPool]) -> View:
    """Finds which axes of the IR's tensor the view's `axes` run along, and pools over those."""
    builder, view = call.builder, call.builder.covering(call.view())
    kept = [size for axis, size in enumerate(view.shape) if axis not in axes]
    if prod(kept) == view.size:
        return view.reshaped(*kept)
    shape = builder.shapes[view.tensor]
    builder.memory.charge(view.positions.nbytes)
    groups = np.moveaxis(view.positions, axes, range(-len(axes), 0)).reshape(prod(kept), -1)
    places = [groups // prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]
    spans = [size if np.any(place != place[:, :1]) else 1 for size, place in zip(shape, places, strict=True)]
    op: ops.Op
    if len(shape) == 3 and prod(spans[1:]) == prod(spans) == groups.shape[1]:
        op = pool(ops.Window((spans[1], spans[2])))
    elif len(shape) == 3 and spans[0] == prod(spans) == groups.shape[1] and pool is ops.AvgPool:
        weight = np.full((1, shape[0], 1, 1), 1 / shape[0], np.float32)
        op = ops.Conv(weight, np.zeros(1, np.float32), ops.Window((1, 1)))
    else:
        raise UnsupportedError(
            "only a reduction over height or width, or a mean over the channels, is supported"
        )
    result = builder.add(op, view.tensor)
    positions = result.positions[0][
        tuple(p[:, 0] * (span == 1) for p, span in zip(places, spans, strict=True))
    ]
    return View(result.tensor, positions.reshape(kept))


def _softmax(call: Call) -> View:
    builder, view, op = call.builder, call.view(), ops.Softmax(log=call.op_type == "LogSoftmax")
    axis = call.axis(call.attributes.get("axis", 1 if call.opset < 13 else -1))
    spanned = prod(view.shape[axis:]) if call.opset < 13 else view.shape[axis]  # old ones flatten the rest
    if spanned == view.size:
        return builder.add(op, builder.settle(view.reshaped(1, -1))).reshaped(*view.shape)
    whole = spanned == view.shape[axis] and builder.is_transposition(view)
    if whole and builder.runs_along_channels(view, axis):
        return View(builder.add(op, view.tensor).tensor, view.positions)
    if len(view.shape) != 4 or axis not in (1, 3) or spanned != view.shape[axis]:
        raise UnsupportedError("only softmax over the channels is supported")
    return builder.add(op, builder.settle(view.channels_first(axis == 3))).channels_last(axis == 3)


def _log(call: Call) -> View:
    view = call.view()
    node = call.builder.nodes.get(view.tensor)
    if not node or node.op != ops.Softmax():
        raise UnsupportedError("only the logarithm of a softmax is supported")
    return View(call.builder.add(ops.Softmax(log=True), *node.inputs).tensor, view.positions)


def _local_response_norm(call: Call) -> View:
    get, size, shape = call.attributes.get, call.attributes["size"], call.view().shape
    if size % 2 == 0 or size < 0 or len(shape) != 4:
        raise ValueError(f"it needs a feature map and an odd size, not {size}")
    limits.check_size([shape[1] + size, *shape[2:]])
    op = ops.LocalResponseNorm(size, get("alpha", 1e-4), get("beta", 0.75), get("bias", 1.0))
    return call.builder.add(op, call.builder.settle(call.view()))


CONVERTERS: dict[str, Converter] = {
    "Conv": also_1d(_conv),
    "Gemm": _linear,
    "MatMul": _linear,
    "MaxPool": also_1d(_max_pool),
    "AveragePool": also_1d(_average_pool),
    "GlobalAveragePool": _global_pool,
    "GlobalMaxPool": _global_pool,
    **dict.fromkeys(["ReduceMean", "ReduceMax", "ReduceSum"], _reduce),
    "Softmax": _softmax,
    "LogSoftmax": _softmax,
    "Log": _log,
    "LRN": _local_response_norm,
}
