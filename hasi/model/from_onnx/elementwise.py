"""Converters for arithmetic, batch normalisation and activations, in any layout."""

from functools import reduce
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from hasi.model import ops
from hasi.model.from_onnx.call import Call, Converter, Value, finite
from hasi.model.from_onnx.views import UnsupportedError, View

_RELU = ops.Activation("relu")
_NO_BOUND = 3.4e38  # exporters write the largest float32 for a missing bound


def _by_channel(table: np.ndarray) -> np.ndarray | None:
    """Returns one value for each channel, if the table holds no more than that."""
    if table.ndim == 1:
        return table
    first, last = table[:, :1, :1], table[:, -1:, -1:]
    repeats = not any(table.strides[1:]) or (np.array_equal(first, last) and np.all(table == first))
    return first.ravel() if repeats else None


def affine(call: Call, view: View, scale: ArrayLike, shift: ArrayLike) -> View:
    """Computes `view * scale + shift`, for constants that broadcast as in ONNX."""
    builder, constants = call.builder, [finite(np.asarray(values, np.float32)) for values in (scale, shift)]
    view = builder.covering(call.broadcast(view, np.broadcast(*constants).shape))
    tensor, tables = view.tensor, [builder.arrange(view, values) for values in constants]
    factors = [values for values in map(_by_channel, tables) if values is not None]
    if len(factors) < 2:  # a value for each element
        tensor, factors = builder.flattened(tensor), tables
    builder.memory.charge(2 * factors[0].nbytes)
    return View(
        builder.add(ops.Affine(*(values.flatten() for values in factors)), tensor).tensor, view.positions
    )


def _combine(call: Call, op: ops.Add | ops.Multiply, left: View, right: View) -> View:
    builder = call.builder

    def fullness(view: View) -> tuple[int, bool]:
        return min(view.size, prod(builder.shapes[view.tensor])), builder.is_transposition(view)

    if fullness(left) < fullness(right):
        left, right = right, left
    left = builder.covering(call.broadcast(left, right.shape))
    table = builder.arrange(left, call.broadcast(right, left.shape).positions)
    if isinstance(op, ops.Multiply) and table.ndim == 3 and _by_channel(table) is not None:
        table = table[:, :1, :1]
    other = builder.settle(View(right.tensor, table[None]))
    return View(builder.add(op, left.tensor, other).tensor, left.positions)


def _activate(call: Call, op: ops.Activation, view: View) -> View:
    view = call.builder.covering(view)
    return View(call.builder.add(op, view.tensor).tensor, view.positions)


def _aligned(value: np.ndarray, axis: int, rank: int) -> np.ndarray:
    """Reshapes a constant so that broadcasting puts its first axis at `axis`."""
    return value.reshape(value.shape + (1,) * (rank - axis - value.ndim))


def _arithmetic(call: Call) -> View:
    kind, (left, right) = call.op_type, call.inputs
    if kind == "Div" and isinstance(right, View):
        raise UnsupportedError("only division by a constant is supported")
    aligns = "axis" in call.attributes and call.attributes.get("broadcast")  # before opset 7
    if isinstance(right, View) and aligns:
        raise ValueError("its axis attribute is supported only for a constant")
    if isinstance(left, View) and isinstance(right, View):
        right = affine(call, right, -1, 0) if kind == "Sub" else right
        return _combine(call, ops.Multiply() if kind == "Mul" else ops.Add(), left, right)
    if not isinstance(left, View):
        scale, shift = (call.floats(0), 0) if kind == "Mul" else (-1 if kind == "Sub" else 1, call.floats(0))
        return affine(call, call.view(1), scale, shift)
    constant = call.floats(1)
    if aligns:
        constant = _aligned(constant, call.axis(call.attributes["axis"]), len(left.shape))
    if kind in ("Add", "Sub"):
        return affine(call, left, 1, constant if kind == "Add" else -constant)
    return affine(call, left, constant if kind == "Mul" else 1 / constant, 0)


def _views_first(call: Call) -> tuple[View, list[Value]]:
    """Orders the inputs of a commutative op, with computed tensors before constants."""
    first, *rest = sorted((v for v in call.inputs if v is not None), key=lambda v: not isinstance(v, View))
    assert isinstance(first, View)
    return first, rest


def _sum(call: Call) -> View:
    def add(left: View, right: Value) -> View:
        return (
            _combine(call, ops.Add(), left, right)
            if isinstance(right, View)
            else affine(call, left, 1, right)
        )

    first, rest = _views_first(call)
    return reduce(add, rest, first)


def _extremum(call: Call) -> View:
    sign = 1 if call.op_type == "Max" else -1

    def pick(left: View, right: Value) -> View:
        if isinstance(right, View):  # max(a, b) = a + max(b - a, 0)
            difference = _combine(call, ops.Add(), right, affine(call, left, -1, 0))
            return _combine(call, ops.Add(), left, pick(difference, np.zeros(())))
        if right.size != 1:
            raise UnsupportedError("its constant must be a single number")
        low, high = (right.item(), np.inf) if sign > 0 else (-np.inf, right.item())
        return _activate(call, _clipping(low, high), call.broadcast(left, right.shape))

    first, rest = _views_first(call)
    return reduce(pick, rest, first)


def _power(call: Call) -> View:
    view, exponent = call.view(), call.floats(1)
    if exponent.size != 1 or exponent.item() not in (1, 2, 3):
        raise UnsupportedError("only squares and cubes are supported")
    factors = [call.broadcast(view, exponent.shape)] * int(exponent.item())
    return reduce(lambda left, right: _combine(call, ops.Multiply(), left, right), factors)


def _batch_norm(call: Call) -> View:
    if call.attributes.get("training_mode") or call.outputs > 1:  # before opset 14, only the outputs tell
        raise ValueError("it is in training mode; export the model for inference")
    gamma, beta, mean, variance = (call.floats(index) for index in range(1, 5))
    view = call.view()
    if {values.shape for values in (gamma, beta, mean, variance)} not in (
        {view.shape[1:2]},
        {view.shape[1:]},
    ):
        raise ValueError(f"its statistics do not fit its input of shape {list(view.shape)}")
    norm = ops.Affine.from_batch_norm(gamma, beta, mean, variance, call.attributes.get("epsilon", 1e-5))
    return affine(call, view, *(_aligned(values, 1, len(view.shape)) for values in (norm.scale, norm.shift)))


def _activation(kind: str, *fixed: float, **defaults: float) -> Converter:
    def convert(call: Call) -> View:
        parameters = (float(call.attributes.get(name, value)) for name, value in defaults.items())
        return _activate(call, ops.Activation(kind, (*fixed, *parameters)), call.view())

    return convert


def _clipping(low: float, high: float) -> ops.Activation:
    bounds = (-np.inf if low < -_NO_BOUND else float(low), np.inf if high > _NO_BOUND else float(high))
    return _RELU if bounds == (0, np.inf) else ops.Activation("clip", bounds)


def _clip(call: Call) -> View:
    low, high = (np.asarray(call.constant(*b)).item() for b in ((1, "min", -np.inf), (2, "max", np.inf)))
    return _activate(call, _clipping(low, high), call.view())


def _gelu(call: Call) -> View:
    kind = "gelu_tanh" if call.attributes.get("approximate") == "tanh" else "gelu"
    return _activate(call, ops.Activation(kind), call.view())


def _swish(call: Call) -> View:
    scaled = affine(call, call.view(), call.attributes.get("alpha", 1), 0)
    return _combine(call, ops.Multiply(), call.view(), _activate(call, ops.Activation("sigmoid"), scaled))


def _prelu(call: Call) -> View:
    view, slope = call.view(), call.floats(1)
    if slope.min() == slope.max():
        return _activate(call, ops.Activation("leaky_relu", (float(slope.min()),)), view)
    if call.opset < 7 and slope.ndim == 1:  # one for each channel; broadcasting came later
        slope = _aligned(slope, 1, len(view.shape))
    negative = affine(call, _activate(call, _clipping(-np.inf, 0), view), slope, 0)
    return _combine(call, ops.Add(), _activate(call, _RELU, view), negative)


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(["Add", "Sub", "Mul", "Div"], _arithmetic),
    "Sum": _sum,
    "Max": _extremum,
    "Min": _extremum,
    "Pow": _power,
    "Neg": lambda call: affine(call, call.view(), -1, 0),
    "BatchNormalization": _batch_norm,
    "Relu": _activation("relu"),
    "Clip": _clip,
    "Abs": _activation("leaky_relu", -1.0),
    "LeakyRelu": _activation("leaky_relu", alpha=0.01),
    "PRelu": _prelu,
    "Elu": _activation("elu", alpha=1.0),
    "Celu": _activation("celu", alpha=1.0),
    "Selu": _activation("selu", alpha=1.6732632, gamma=1.050701),
    "Gelu": _gelu,
    "Erf": _activation("erf"),
    "Sigmoid": _activation("sigmoid"),
    "Swish": _swish,
    "HardSigmoid": _activation("hard_sigmoid", alpha=0.2, beta=0.5),
    "HardSwish": _activation("hard_swish"),
    "Softplus": _activation("softplus"),
    "Softsign": _activation("softsign"),
    "Mish": _activation("mish"),
    "Tanh": _activation("tanh"),
}
