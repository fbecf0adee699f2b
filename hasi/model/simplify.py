"""Rewrites that leave a classifier's decisions as they are."""

from collections import Counter
from dataclasses import replace

import numpy as np

from hasi.model import ops
from hasi.model.graph import INPUT, Graph, Node

_INCREASING = {"relu", "clip", "sigmoid", "tanh", "softplus"}
_INCREASING_WITH_POSITIVE_SLOPE = {"elu", "leaky_relu"}


def _reader_counts(graph: Graph) -> Counter[str]:
    return Counter(name for node in graph.nodes for name in node.inputs)


def logits_of(graph: Graph) -> str:
    """Names the tensor before any final softmax or sigmoid, which squash margins and gradients alike.

    It also comes before a QDQ file's rounding of the outputs, which would tie the classes.
    """
    tensor = graph.output
    for node in reversed(graph.nodes):
        squashes = isinstance(node.op, ops.Softmax) or node.op.kind in ("sigmoid", "quantise")
        if node.name == tensor and (squashes or node.op.only_reshapes):
            tensor = node.inputs[0]
    return tensor


def up_to_logits(graph: Graph) -> Graph:
    """Ends at `logits_of`, and flattens that tensor if it is a feature map."""
    logits = logits_of(graph)
    if logits in (INPUT, graph.output):
        return graph
    nodes = graph.nodes[: list(graph.shapes).index(logits)]
    flatten = (Node(graph.output, ops.Flatten(), (logits,)),) if len(graph.shapes[logits]) > 1 else ()
    return replace(graph, nodes=nodes + flatten)


def fold_batch_norm(graph: Graph) -> Graph:
    """Moves each `Affine` that alone reads a layer into that layer, which keeps its name."""
    readers, nodes, renamed = _reader_counts(graph), dict[str, Node](), dict[str, str]()
    for node in graph.nodes:
        inputs = tuple(renamed.get(name, name) for name in node.inputs)
        layer = nodes.get(inputs[0]) if readers[node.inputs[0]] == 1 else None
        if isinstance(node.op, ops.Affine) and layer and isinstance(layer.op, ops.Conv | ops.Linear):
            weight = np.einsum("o...,o->o...", layer.op.weight, node.op.scale)
            bias = layer.op.bias * node.op.scale + node.op.shift
            nodes[layer.name] = replace(layer, op=replace(layer.op, weight=weight, bias=bias))
            renamed[node.name] = layer.name
        else:
            nodes[node.name] = replace(node, inputs=inputs)
    return replace(graph, nodes=tuple(nodes.values()))


def pool_before_activation(graph: Graph) -> Graph:
    """Moves each max pool before an increasing activation, which then has fewer values to work on."""
    readers, nodes = _reader_counts(graph), {node.name: node for node in graph.nodes}
    for pool in graph.nodes:
        before = nodes.get(pool.inputs[0])
        if (
            isinstance(pool.op, ops.MaxPool)
            and before
            and readers[before.name] == 1
            and _increases(before.op)
        ):
            nodes[before.name], nodes[pool.name] = replace(before, op=pool.op), replace(pool, op=before.op)
    return replace(graph, nodes=tuple(nodes.values()))


def _increases(op: ops.Op) -> bool:
    if not isinstance(op, ops.Activation):
        return False
    return op.kind in _INCREASING or (
        op.kind in _INCREASING_WITH_POSITIVE_SLOPE and min((0, *op.parameters)) == 0
    )
