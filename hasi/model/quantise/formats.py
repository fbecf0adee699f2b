"""Chooses each tensor's element type and scale."""

from dataclasses import dataclass

import numpy as np

from hasi.model import ops
from hasi.model.graph import INPUT, Graph
from hasi.model.int8.arithmetic import Element
from hasi.model.quantise.ranges import Ranges


@dataclass(frozen=True)
class NumberFormat:
    element: Element
    scale: float  # real value of one step


def is_saturation(op: ops.Op, target: NumberFormat) -> bool:
    """Says whether saturating to `target` does all that the op does. A Concat may widen a ReLU6's format."""
    match op, target.element:
        case ops.Activation("relu"), Element.UINT8:
            return True
        case ops.Activation("clip", (0, top)), Element.UINT8:
            return top / target.scale > 254.5
    return False


def _never_negative(op: ops.Op, unsigned_inputs: bool) -> bool:
    match op:
        case ops.Activation():
            return op.never_negative
        case ops.Softmax(log):
            return not log
        case ops.Pad(value=value) if value < 0:
            return False
    return unsigned_inputs and op.keeps_sign


def choose_formats(graph: Graph, ranges: Ranges) -> dict[str, NumberFormat]:
    """Tensors joined by operations that only move bytes share a format: uint8 if none can be negative."""
    unsigned = {INPUT: False}
    sharing = {name: {name} for name in graph.shapes}
    for node in graph.nodes:
        unsigned[node.name] = _never_negative(node.op, all(unsigned[name] for name in node.inputs))
        if node.op.moves_values:
            group = {node.name}.union(*(sharing[name] for name in node.inputs))
            sharing |= dict.fromkeys(group, group)
    formats = {}
    for name, group in sharing.items():
        element = Element.UINT8 if all(unsigned[member] for member in group) else Element.INT8
        peak = max(ranges[member] for member in group) or 1.0
        formats[name] = NumberFormat(element, peak / np.iinfo(element.dtype).max)
    return formats
