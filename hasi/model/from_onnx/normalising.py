"""Converters for layer, instance and group normalisation, which differ only in which values go together."""

from collections.abc import Mapping
from math import prod

import numpy as np
from onnx import NodeProto, helper

from hasi.model import ops
from hasi.model.from_onnx.call import Call, Converter
from hasi.model.from_onnx.elementwise import affine
from hasi.model.from_onnx.views import UnsupportedError, View

STANDARDISE = "ReduceMean-Sub-Div"  # no ONNX op: what `rejoin` makes of a normalisation that was taken apart


def _normalised(call: Call, view: View, axes: list[int], epsilon: float) -> View:
    """Normalises along `axes`, by finding which values of the IR's tensor those put together."""
    if not epsilon > 0:
        raise ValueError(f"its epsilon is {epsilon}, and must be positive")
    builder, view = call.builder, call.builder.covering(view)
    builder.memory.charge(2 * view.positions.nbytes)
    moved = np.moveaxis(view.positions, axes, range(-len(axes), 0))
    sets = moved.reshape(-1, prod(view.shape[axis] for axis in axes))
    channels, *sides = builder.shapes[view.tensor]
    count, area, ordered = sets.shape[1], prod(sides), np.sort(sets, axis=1)
    for by_pixel, members, step in ((False, count // area, 1), (True, count, area)):
        whole_channels = members and channels % members == 0 and (by_pixel or count % area == 0)
        if (
            whole_channels
            and np.all(np.diff(ordered) == step)
            and not np.any(ordered[:, 0] // area % members)
        ):
            op = ops.Normalise(channels // members, by_pixel, epsilon)
            return View(builder.add(op, view.tensor).tensor, view.positions)
    tensor = builder.settle(View(view.tensor, sets[None, :, None]))  # each set becomes a channel
    result = builder.add(ops.Normalise(len(sets), False, epsilon), tensor).reshaped(*moved.shape)
    return View(result.tensor, np.moveaxis(result.positions, range(-len(axes), 0), axes))


def _layer_norm(call: Call) -> View:
    view, first = call.view(), call.axis(call.attributes.get("axis", -1))
    result = _normalised(
        call, view, list(range(first, len(view.shape))), call.attributes.get("epsilon", 1e-5)
    )
    return affine(call, result, call.floats(1), call.floats(2, 0))


def _group_norm(call: Call) -> View:
    view = call.view()
    count, channels, *sides = view.shape
    groups, scale, shift = call.attributes.get("num_groups", channels), call.floats(1), call.floats(2)
    # In opset 18, GroupNormalization has a scale for each group.
    if channels % groups or not {scale.shape, shift.shape} <= {(channels,), (groups,)}:
        raise ValueError(f"its {groups} groups or its scales do not fit its {channels} channels")
    result = _normalised(call, view.reshaped(count, groups, -1), [2], call.attributes.get("epsilon", 1e-5))
    factors = (each.repeat(channels // len(each)).reshape(-1, *[1] * len(sides)) for each in (scale, shift))
    return affine(call, result.reshaped(*view.shape), *factors)


def _standardise(call: Call) -> View:
    """Its inputs are x, epsilon, the exponent and each mean's axes, as far as the file has them."""
    first, second = (
        sorted({call.axis(axis) for axis in call.integers(index, name)})
        for index, name in ((3, "a"), (4, "b"))
    )
    if first != second or not first or call.floats(2, 2).item() != 2:
        raise UnsupportedError("only division by a constant or by a standard deviation is supported")
    return _normalised(call, call.view(), first, call.floats(1).item())


def rejoin(node: NodeProto, makers: Mapping[str, NodeProto]) -> NodeProto:
    """Returns one node for `d / sqrt(mean(d ** 2) + epsilon)`, where `d = x - mean(x)`, or else the node.

    That is how exporters write layer normalisation before opset 17.
    """

    def made(name: str, *op_types: str) -> NodeProto:
        maker = makers[name]
        if maker.op_type not in op_types or any(a.name == "keepdims" and not a.i for a in maker.attribute):
            raise LookupError
        return maker

    try:
        centred = made(made(node.output[0], "Div").input[0], "Sub")
        total = made(made(node.input[1], "Sqrt").input[0], "Add")
        mean, variance = made(centred.input[1], "ReduceMean"), made(total.input[0], "ReduceMean")
        square = made(variance.input[0], "Pow", "Mul")
        factors = square.input[: 1 if square.op_type == "Pow" else 2]
        if mean.input[0] != centred.input[0] or any(made(f, "Sub").input != centred.input for f in factors):
            return node
        exponent = square.input[1] if square.op_type == "Pow" else ""
        inputs = [centred.input[0], total.input[1], exponent, *((*m.input, "")[1] for m in (mean, variance))]
    except LookupError:
        return node
    means = {"a": mean, "b": variance}
    axes = {key: a.ints for key, each in means.items() for a in each.attribute if a.name == "axes" and a.ints}
    return helper.make_node(STANDARDISE, inputs, node.output, node.name, **axes)


CONVERTERS: dict[str, Converter] = {
    "LayerNormalization": _layer_norm,
    "InstanceNormalization": _group_norm,
    "GroupNormalization": _group_norm,
    STANDARDISE: _standardise,
}
