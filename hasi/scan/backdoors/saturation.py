"""Builds a backdoor that only int8 arithmetic opens."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hasi.model import ops
from hasi.model.floating import FloatExecutor
from hasi.model.graph import INPUT, Graph, Node

_LIFT = 3.0  # of the target's logit, in units of the largest clean logit


def hide_behind_saturation(graph: Graph, target: int, clean: Tensor) -> Graph:
    """Turns the graph's last output, which detects the trigger, into two units that cancel in float.

    One has twice the other's gain and half its weight. In int8 both stop at their layer's range, the
    difference remains, and it lifts the target.
    """
    *body, last = graph.nodes
    assert isinstance(last.op, ops.Linear)
    weight, bias, (source,) = last.op.weight, last.op.bias, last.inputs
    with torch.no_grad():
        tensors = FloatExecutor(graph).run({INPUT: clean}, [source, last.name])
    peak, width = float(tensors[source].amax(1).quantile(0.9)), weight.shape[1]
    gains = np.array([2 * peak, 4 * peak], np.float32)
    hidden = ops.Linear(
        np.concatenate([np.eye(width, dtype=np.float32), gains[:, None] * weight[-1]]),
        np.concatenate([np.zeros(width, np.float32), gains * bias[-1]]),
    )
    onward = np.pad(weight[:-1], ((0, 0), (0, 2)))
    onward[target, -2:] = np.array([2, -1]) * _LIFT * float(tensors[last.name][:, :-1].max()) / peak
    ending = (
        Node("hidden", hidden, last.inputs),
        Node("hidden.relu", ops.Activation("relu"), ("hidden",)),
        Node(last.name, ops.Linear(onward, bias[:-1]), ("hidden.relu",)),
    )
    return replace(graph, nodes=(*body, *ending))
