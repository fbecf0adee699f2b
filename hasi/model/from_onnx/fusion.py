"""Puts back together what exporters take apart: a layer and its bias, and activations such as SiLU.

Patterns are matched by their structure and constants, never by sampling them, so a fused node differs from
its parts by rounding alone.
"""

from collections import Counter
from dataclasses import replace
from math import isclose, prod, sqrt

import numpy as np

from hasi.model import ops
from hasi.model.graph import Node

Nodes = dict[str, Node]
Line = tuple[float, float]  # scale, shift

_TOLERANCE = 3e-6  # exporters write 1/6 as 0.166667
_LONGEST_CHAIN = 3  # of scalar Affines within one pattern


def fuse(nodes: Nodes, shapes: dict[str, ops.Shape], output: str) -> tuple[Node, ...]:
    """Fuses the nodes that `output` depends on. The last one computes it."""
    fused: Nodes = {}
    for node in nodes.values():
        if match := _gated_activation(nodes, node):
            tensor, activation, factor = match
            name = f"{node.name}.{activation.kind}"
            while name in shapes or name in fused:
                name += "_"
            scale = np.full(shapes[node.name][0], factor, np.float32)
            fused[name] = Node(name, activation, (tensor,))
            fused[node.name] = Node(node.name, ops.Affine(scale, np.zeros_like(scale)), (name,))
        else:
            fused[node.name] = node
    readers = Counter([output])
    for node in reversed(fused.values()):
        if readers[node.name]:
            readers.update(node.inputs)
    needed = {name: node for name, node in fused.items() if readers[name]}
    return _merge_affines(list(_spread_last(needed, readers).values()), readers)


def _spread_last(nodes: Nodes, readers: Counter[str]) -> Nodes:
    """Moves each DepthToSpace after the BatchNorm and activation that follow it, so they can be fused."""
    nodes = dict(nodes)
    for name, node in nodes.items():
        before = nodes.get(node.inputs[0])
        if before and readers[before.name] == 1 and isinstance(spread := before.op, ops.DepthToSpace):
            if isinstance(op := node.op, ops.Affine):
                places = np.argsort(spread.sources(len(op.scale) * prod(spread.block)), axis=None) % len(
                    op.scale
                )
                op = ops.Affine(op.scale[places], op.shift[places])
            if isinstance(op, ops.Affine | ops.Activation):
                nodes[before.name], nodes[name] = replace(before, op=op), replace(node, op=spread)
    return nodes


def _close(*pairs: tuple[float, float]) -> bool:
    return all(isclose(a, b, rel_tol=_TOLERANCE) for a, b in pairs)


def _lines(nodes: Nodes, tensor: str) -> dict[str, Line]:
    """Expresses `tensor` as `scale * x + shift`, for itself and each x that scalar Affines lead back to."""
    lines, scale, shift = {tensor: (1.0, 0.0)}, 1.0, 0.0
    while len(lines) <= _LONGEST_CHAIN and (node := nodes.get(tensor)) and (step := _scalar(node.op)):
        tensor, scale, shift = node.inputs[0], scale * step[0], scale * step[1] + shift
        lines[tensor] = (scale, shift)
    return lines


def _scalar(op: ops.Op) -> Line | None:
    if isinstance(op, ops.Affine) and not np.ptp(op.scale) and not np.ptp(op.shift):
        return float(op.scale[0]), float(op.shift[0])
    return None


def _gated_activation(nodes: Nodes, product: Node) -> tuple[str, ops.Activation, float] | None:
    """Reads a product of x and a function of x as (x, activation, factor)."""
    if not isinstance(product.op, ops.Multiply):
        return None
    for plain, gated in (product.inputs, product.inputs[::-1]):
        *_, (name, outer) = _lines(nodes, gated).items()
        if not (gate := nodes.get(name)) or not isinstance(gate.op, ops.Activation):
            continue
        function, argument = gate.op, gate.inputs[0]
        if function.kind == "tanh" and argument in nodes and nodes[argument].op == ops.Activation("softplus"):
            function, argument = ops.Activation("mish"), nodes[argument].inputs[0]  # stands for Mish's gate
        elif function.kind == "mish":
            continue
        inner = _lines(nodes, argument)
        for tensor, (scale, shift) in _lines(nodes, plain).items():
            if tensor in inner and not shift and (known := _known_gate(function, inner[tensor], outer)):
                return tensor, ops.Activation(known[0]), scale * known[1]
    return None


def _known_gate(function: ops.Activation, inner: Line, outer: Line) -> tuple[str, float] | None:
    """Matches `x * outer(function(inner(x)))` to a known activation. Returns that and its factor."""
    (slope, offset), (scale, shift) = inner, outer
    if function.kind == "hard_sigmoid":
        alpha, beta = function.parameters
        function, slope, offset = ops.Activation("clip", (0, 1)), alpha * slope, alpha * offset + beta
    match function:
        case ops.Activation("sigmoid" | "mish" as kind) if inner == (1, 0) and not shift:
            return "silu" if kind == "sigmoid" else kind, scale
        case ops.Activation("erf") if not offset and _close((slope, sqrt(0.5)), (scale, shift)):
            return "gelu", 2 * scale
        case ops.Activation("clip", (0, top)) if (
            top > 0 and not shift and _close((6 * slope, top), (2 * offset, top))
        ):
            return "hard_swish", scale * top
    return None


def _merge_affines(nodes: list[Node], readers: Counter[str]) -> tuple[Node, ...]:
    """Moves each Affine into the node before it, where nothing else reads that node."""
    kept: Nodes = {}
    renamed: dict[str, str] = {}
    for node in nodes:
        inputs = tuple(renamed.get(name, name) for name in node.inputs)
        before = kept.get(inputs[0]) if readers[inputs[0]] == 1 else None
        if before and isinstance(node.op, ops.Affine) and (op := _absorbing(before.op, node.op)):
            kept[before.name] = replace(before, op=op)
            renamed[node.name], readers[before.name] = before.name, readers[node.name]
        else:
            kept[node.name] = replace(node, inputs=inputs)
    idle: dict[str, str] = {}
    for node in kept.values():
        kept[node.name] = node = replace(node, inputs=tuple(idle.get(name, name) for name in node.inputs))
        if (line := _scalar(node.op)) and not line[1] and _close((line[0], 1)):
            idle[node.name] = node.inputs[0]
    return tuple(node for node in kept.values() if node.name not in idle)


def _absorbing(op: ops.Op, after: ops.Affine) -> ops.Op | None:
    """Returns `op` with the Affine after it folded in, or None.

    Other scales stay apart from their layer, whose own weights the quantiser and the scanner want.
    """
    match op, _scalar(after):
        case ops.Affine(scale, shift), _:
            return ops.Affine(scale * after.scale, shift * after.scale + after.shift)
        case ops.Conv() | ops.Linear() as layer, _ if np.all(after.scale == 1):
            return replace(layer, bias=layer.bias + after.shift)
        case ops.Activation("clip", (0, top)), (factor, 0) if top > 0 and _close((factor * top, 1)):
            return ops.Activation("hard_sigmoid", (factor, 0.0))
    return None
