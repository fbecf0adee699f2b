"""Converters for the ops that change a map's size: Resize, DepthToSpace and ConvTranspose."""

from math import ceil
from typing import Any

import numpy as np
from onnx import helper

from hasi.model import ops
from hasi.model.from_onnx import limits, reference
from hasi.model.from_onnx.call import Call, Converter
from hasi.model.from_onnx.layers import also_1d, stated_window
from hasi.model.from_onnx.views import UnsupportedError, View

_RESIZE_OPSET = 19
_MODE = "coordinate_transformation_mode"
_RESIZE_ATTRIBUTES = ("mode", _MODE, "nearest_mode", "cubic_coeff_a", "exclude_outside", "antialias")
_WIDEST_KERNEL = 4  # cubic, before antialiasing stretches it


def resize(height: int, width: int, **settings: Any) -> ops.Resize:
    """Makes the op for ONNX's attributes, and its `scales` or `sizes` and any `roi` for height and width."""
    rows, columns = (_interpolation(size, axis, settings) for axis, size in enumerate((height, width)))
    return ops.Resize(rows, columns, tuple(sorted(settings.items())))


def _interpolation(size: int, axis: int, settings: dict[str, Any]) -> ops.Interpolation:
    """Finds one axis's weights by giving ONNX's reference Resize combs of ones, so every mode is its own.

    The teeth are further apart than a kernel is wide. So each result is one input's weight, and a comb whose
    teeth are their own places tells which input that is.
    """
    outputs = settings["sizes"][axis] if "sizes" in settings else int(size * settings["scales"][axis])
    if outputs < 1:
        raise ValueError(f"it resizes {size} values to {outputs}")
    limits.check_size([max(size, outputs)], limits.MAX_RESIZED_SIDE)
    period = min(size, _WIDEST_KERNEL * (ceil(size / outputs) + 1 if settings.get("antialias") else 1))
    limits.check_size([2 * period, period, outputs], limits.MAX_RESIZE_PROBES)
    combs = (np.arange(size) % period == np.arange(period)[:, None]).astype(np.float64)
    inputs = {"x": np.concatenate([combs, combs * np.arange(size)])}
    if "roi" in settings:
        inputs["roi"] = np.array([0, settings["roi"][axis], 1, settings["roi"][2 + axis]], np.float32)
    if "sizes" in settings:
        inputs["sizes"] = np.array([2 * period, outputs])
    else:
        inputs["scales"] = np.array([1, settings["scales"][axis]], np.float32)
    names = [name if name in inputs else "" for name in ("x", "roi", "scales", "sizes")]
    attributes = {name: settings[name] for name in _RESIZE_ATTRIBUTES if name in settings}
    (result,) = reference.run(helper.make_node("Resize", names, ["y"], **attributes), inputs, _RESIZE_OPSET)
    weights, moments = np.split(result.T, 2, axis=1)
    weights = np.where(abs(weights) > 1e-9, weights, 0)
    sources = np.rint(np.where(weights, moments / np.where(weights, weights, 1), 0)).astype(int)
    kept = np.argsort(weights == 0, axis=1, kind="stable")[
        :, : max(np.count_nonzero(weights, axis=1).max(), 1)
    ]
    sources, weights = (np.take_along_axis(table, kept, axis=1) for table in (sources, weights))
    return ops.Interpolation(*(tuple(map(tuple, t.tolist())) for t in (sources, weights.astype(np.float32))))


def _resize(call: Call) -> View:
    view, get = call.view(), call.attributes.get
    rank, old = len(view.shape), call.op_type == "Upsample" or call.opset < 11
    axes = [axis % rank for axis in get("axes") or range(rank)]
    scales = np.ravel(call.constant(1 if old else 2, "scales", [])).tolist()
    sizes = [] if old else call.integers(3, default=[])
    if bool(scales) == bool(sizes):
        raise ValueError("it must have either scales or sizes")
    if get("keep_aspect_ratio_policy", "stretch") != "stretch" or get("extrapolation_value"):
        raise UnsupportedError("keep_aspect_ratio_policy and extrapolation_value are not supported")
    same = [call.batch, *view.shape[1:]] if sizes else [1.0] * rank
    wanted = [dict(zip(axes, sizes or scales, strict=True)).get(axis, same[axis]) for axis in range(rank)]
    if rank == 3:  # a signal is a map of one row
        view = view.reshaped(*view.shape[:2], 1, -1)
        wanted, same = ([*each[:2], 1, each[2]] for each in (wanted, same))
    last = (
        rank == 4 and wanted[3] == same[3] and (wanted[1] != same[1] or call.builder.is_channels_last(view))
    )
    if rank not in (3, 4) or any(wanted[axis] != same[axis] for axis in (0, 3 if last else 1)):
        raise UnsupportedError("only the height and the width can be resized")
    sides = (1, 2) if last else (2, 3)
    settings = {name: call.attributes[name] for name in _RESIZE_ATTRIBUTES if name in call.attributes}
    settings["sizes" if sizes else "scales"] = tuple(wanted[axis] for axis in sides)
    if old:
        mode = "linear" if get("mode") == "bilinear" else get("mode", "nearest")
        if mode == "nearest" and min(scales) < 1 < max(scales):  # each axis would round its own way
            raise UnsupportedError(
                "before opset 11, shrinking one axis and stretching another is not supported"
            )
        settings |= {
            "mode": mode,
            _MODE: "asymmetric",
            "nearest_mode": "ceil" if min(scales) < 1 else "floor",
        }
    elif get(_MODE) == "tf_half_pixel_for_nn" and get("nearest_mode") == "floor":  # dropped in opset 13
        settings |= {_MODE: "half_pixel", "nearest_mode": "round_prefer_ceil"}
    elif get(_MODE) == "tf_crop_and_resize":
        region = np.repeat([[0.0], [1.0]], rank, axis=1)
        region[:, axes] = call.floats(1).reshape(2, -1)
        if rank == 3 or np.any(np.delete(region, sides, axis=1) != [[0], [1]]):
            raise UnsupportedError("only the height and the width can be cropped")
        settings["roi"] = tuple(region[:, sides].ravel().tolist())
    view = view.channels_first(last)
    result = call.builder.add(resize(*view.shape[2:], **settings), call.builder.settle(view))
    return result.reshaped(*result.shape[:2], -1) if rank == 3 else result.channels_last(last)


def _depth_to_space(call: Call) -> View:
    side, mode = call.attributes["blocksize"], call.attributes.get("mode", "DCR")
    if mode not in ("DCR", "CRD"):
        raise ValueError(f"its mode {mode!r} is unknown")
    return call.builder.add(ops.DepthToSpace((side, side), mode == "DCR"), call.builder.settle(call.view()))


def _transposed_pads(call: Call, window: ops.Window, full: list[int]) -> list[int]:
    """Returns what is cut from each side of the `full` result: top, left, bottom and right."""
    get, auto_pad = call.attributes.get, call.attributes.get("auto_pad") or "NOTSET"
    if auto_pad not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise ValueError(f"its auto_pad {auto_pad!r} is unknown")
    if not get("output_shape") and "SAME" not in auto_pad:
        return list(window.pads)
    wanted = get("output_shape") or [n * s for n, s in zip(call.view().shape[2:], window.stride, strict=True)]
    totals = [whole - size for whole, size in zip(full, wanted[-2:], strict=True)]
    if min(totals) < 0 and not get("output_shape"):
        raise ValueError("runtimes differ on auto_pad with such long strides; give explicit pads")
    firsts = [max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0) for total in totals]
    return [*firsts, *(total - first for total, first in zip(totals, firsts, strict=True))]


def _conv_transpose(call: Call) -> View:
    """Converts it to a convolution with a filter for each phase of the stride, and a DepthToSpace.

    That does the same multiply-adds, on the accelerator, where inserting zeros would do stride² as many.
    """
    view, weight, get = call.view(), call.floats(1), call.attributes.get
    window, groups = stated_window(call, weight.shape[2:]), get("group", 1)
    (down, across), extra = window.stride, get("output_padding") or (0, 0)
    if groups < 1 or min(extra) < 0:
        raise ValueError("its groups must be positive, and its output_padding not negative")
    filters = groups * weight.shape[1]
    bias = call.floats(2, np.zeros(filters))
    if len(weight) != view.shape[1] or len(weight) % groups or bias.shape != (filters,):
        raise ValueError(f"its weights, bias or {groups} groups do not fit its {view.shape[1]} channels")
    full = [(n - 1) * window.stride[i] + window.span(i) + extra[i] for i, n in enumerate(view.shape[2:])]
    limits.check_size([filters, *full])
    cuts, taps = (
        _transposed_pads(call, window, full),
        [ceil(window.span(i) / window.stride[i]) for i in (0, 1)],
    )

    shape = (groups, weight.shape[1], len(weight) // groups, taps[0] * down, taps[1] * across)
    limits.check_size(shape, limits.MAX_CONSTANT_VALUES)
    call.builder.memory.charge(8 * int(np.prod(shape)))
    spread = np.zeros(shape, np.float32)
    rows, columns = (slice(0, window.span(axis), window.dilation[axis]) for axis in (0, 1))
    spread[..., rows, columns] = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    phases = spread.reshape(filters, -1, taps[0], down, taps[1], across)[:, :, ::-1, :, ::-1]
    phases = np.ascontiguousarray(phases.transpose(0, 3, 5, 1, 2, 4)).reshape(-1, shape[2], *taps)

    # Block b holds results b * stride onward. Whole blocks that would be cut away are not computed.
    pads, crop = [0] * 4, [0] * 4
    for axis, (size, stride) in enumerate(zip(view.shape[2:], window.stride, strict=True)):
        spare = (size + taps[axis] - 1) * stride - (full[axis] - cuts[2 + axis])
        for side, cut in ((axis, cuts[axis]), (2 + axis, spare)):
            skipped = min(cut // stride, taps[axis] - 1)
            pads[side], crop[side] = taps[axis] - 1 - skipped, cut - skipped * stride
    small = ops.Window((taps[0], taps[1]), pads=(pads[0], pads[1], pads[2], pads[3]))
    conv = ops.Conv(phases, bias.repeat(down * across), small, groups)
    result = call.builder.add(conv, call.builder.settle(view))
    op = ops.DepthToSpace(window.stride, crop=(crop[0], crop[1], crop[2], crop[3]))
    return (
        result if op == ops.DepthToSpace((1, 1)) else call.builder.whole(call.builder.move(op, result.tensor))
    )


CONVERTERS: dict[str, Converter] = {
    "Resize": _resize,
    "Upsample": _resize,
    "DepthToSpace": _depth_to_space,
    "ConvTranspose": also_1d(_conv_transpose),
}
