"""Converters for a QDQ file's QuantizeLinear and DequantizeLinear of activations.

Each pair becomes one `quantise` activation, which rounds and saturates as the pair does, and tells the
quantiser the file's own scale.
"""

import numpy as np
from onnx import TensorProto, helper

from hasi.model import ops
from hasi.model.from_onnx.call import Call, Converter
from hasi.model.from_onnx.elementwise import affine
from hasi.model.from_onnx.views import UnsupportedError, View, ViewBuilder


def _grid(call: Call) -> tuple[float, np.ndarray]:
    """Returns the step and the zero point, which has the type of the integers."""
    element = helper.tensor_dtype_to_np_dtype(call.attributes.get("output_dtype") or TensorProto.UINT8)
    step, zero = call.floats(1), np.asarray(call.constant(2, default=np.zeros((), element)))
    if step.size > 1 or zero.size > 1:
        raise UnsupportedError("only one scale and zero point for a whole activation are supported")
    if step.item() <= 0:
        raise ValueError(f"its scale is {step.item()}, and must be positive")
    return step.item(), zero


def _quantise(call: Call) -> View:
    builder, view, (step, zero) = call.builder, call.builder.covering(call.view()), _grid(call)
    low, high = (float(end - zero.item()) for end in (np.iinfo(zero.dtype).min, np.iinfo(zero.dtype).max))
    node = builder.nodes.get(view.tensor)
    if node and isinstance(node.op, ops.Activation) and node.op.never_negative:
        low = 0.0
    op = ops.Activation("quantise", (step, low, high))
    if zero.itemsize > 1:  # finer than anything that the accelerator holds
        op = ops.Activation("clip", (low * step, high * step))
    if not _is_rounded(builder, view.tensor, op):
        source = _before_needless_clip(builder, view.tensor, low * step, high * step)
        view = View(builder.add(op, source).tensor, view.positions)
    return affine(call, view, 1 / step, zero.item())


def _is_rounded(builder: ViewBuilder, tensor: str, rounding: ops.Activation) -> bool:
    """Says whether the tensor only holds values that this rounding leaves as they are."""
    while node := builder.nodes.get(tensor):
        if not isinstance(node.op, ops.MaxPool | ops.Flatten | ops.Unflatten | ops.SelectChannels):
            if node.op.kind != "quantise" or rounding.kind != "quantise":
                return False
            assert isinstance(node.op, ops.Activation)
            (step, low, high), (wanted, least, most) = node.op.parameters, rounding.parameters
            return step == wanted and least <= low and high <= most
        tensor = node.inputs[0]
    return False


def _before_needless_clip(builder: ViewBuilder, tensor: str, low: float, high: float) -> str:
    """Skips a ReLU or a Clip whose work a saturation at these bounds does too."""
    node = builder.nodes.get(tensor)
    if node and isinstance(node.op, ops.Activation) and node.op.kind in ("relu", "clip"):
        least, most = node.op.parameters or (0, np.inf)
        return node.inputs[0] if least <= low and high <= most * (1 + 1e-6) else tensor
    return tensor


def _dequantise(call: Call) -> View:
    view, (step, zero) = call.view(), _grid(call)
    node = call.builder.nodes.get(view.tensor)
    if (
        node
        and isinstance(node.op, ops.Affine)  # as `_quantise` left it
        and np.all(node.op.scale == np.float32(1 / step))
        and np.all(node.op.shift == zero.item())
    ):
        return View(node.inputs[0], view.positions)
    return affine(call, view, step, -step * zero.item())


CONVERTERS: dict[str, Converter] = {"QuantizeLinear": _quantise, "DequantizeLinear": _dequantise}
