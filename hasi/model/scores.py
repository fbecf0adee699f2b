"""What a model's outputs mean, and the rule that finds a classifier's logits in them."""

from enum import Enum
from math import prod
from typing import Any

import numpy as np

from hasi.model import ops
from hasi.model.graph import Graph
from hasi.model.simplify import logits_of

LEAST_PROBABILITY = 2**-10  # below what 8 bits tell from 0

_SIGMOID = ops.Activation("sigmoid")


class Scores(str, Enum):  # noqa: UP042  (a board's Python 3.10 has no StrEnum)
    """What the tensor that `logits_of` names holds."""

    LOGITS = "logits"  # of a softmax, whether or not the model ends in it
    SIGMOIDS = "sigmoids"  # the logit of each class's own sigmoid. A single sigmoid tells two classes apart
    PROBABILITIES = "probabilities"  # as when a model averages, clips or scales what its softmax gives

    def logits(self, values: Any, library: Any = np) -> Any:
        """Returns a logit for each class, along the last axis. `library` is NumPy or PyTorch."""
        if self is Scores.PROBABILITIES:
            if values.shape[-1] == 1:
                values = library.concatenate([1 - values, values], axis=-1)
            shares = values / values.sum(-1, keepdims=True).clip(min=1e-30)
            return library.log(shares + LEAST_PROBABILITY / values.shape[-1])
        if values.shape[-1] == 1:
            return library.concatenate([0 * values, values], axis=-1)
        return values

    def confidence(self, values: np.ndarray) -> float:
        """Returns the probability that the model gives to its answer."""
        if self is Scores.SIGMOIDS and len(values) > 1:
            return float(softmax(np.array([0, values.max()]))[1])
        return float(softmax(self.logits(values)).max())


def softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


def scores_of(graph: Graph) -> Scores | None:
    """Returns None for a model that is not a classifier.

    Such a model gives a map, a single plain number or several outputs, or has a tail or no real weights.
    """
    if isinstance(graph.nodes[-1].op, ops.Collect) or graph.missing_weights:
        return None
    tensor, ending = logits_of(graph), []
    for node in reversed(graph.nodes):
        if node.name == tensor:
            break
        if node.op.kind != "quantise":
            ending.append(node)
    if not _is_vector(graph.shapes[graph.output]):
        return None
    if any(isinstance(n.op, ops.Softmax) and _is_vector(graph.shapes[n.name]) for n in ending):
        if prod(graph.shapes[tensor]) == 1:
            return None
    elif not _is_vector(graph.shapes[tensor]):  # a map that was flattened
        return None
    if _holds_probabilities(graph, tensor):
        return Scores.PROBABILITIES
    if _joins_probabilities(graph, tensor):
        return None
    if first := next((node.op for node in reversed(ending) if not node.op.only_reshapes), None):
        return Scores.SIGMOIDS if first == _SIGMOID else Scores.LOGITS
    return Scores.LOGITS if prod(graph.shapes[tensor]) > 1 else None


def _is_vector(shape: ops.Shape) -> bool:
    return prod(shape) == max(shape)


def _joins_probabilities(graph: Graph, tensor: str) -> bool:
    """Says whether it sets a sigmoid or a softmax beside plain numbers, as a confidence beside a box."""
    reached, joined = {tensor: False}, False  # by tensor, whether a Concat lies between it and the result
    for node in reversed(graph.nodes):
        if node.name not in reached:
            continue
        joined |= reached[node.name] and node.op in (ops.Softmax(), _SIGMOID)
        if node.op.moves_values or node.op.kind in ("affine", "quantise"):
            reached |= dict.fromkeys(node.inputs, reached[node.name] or isinstance(node.op, ops.Concat))
    return joined


def _holds_probabilities(graph: Graph, tensor: str) -> bool:
    """Says whether it is made from softmaxes or sigmoids alone, with no weights, and is never negative."""
    bounds: dict[str, tuple[float, float]] = {}
    for node in graph.nodes:
        if node.op in (ops.Softmax(), _SIGMOID):
            bounds[node.name] = 0.0, 1.0
        elif all(name in bounds for name in node.inputs):
            lows, highs = zip(*(bounds[name] for name in node.inputs), strict=True)
            match node.op:
                case ops.Affine(scale, shift):
                    ends = np.array([lows[0] * scale + shift, highs[0] * scale + shift])
                    bounds[node.name] = ends.min(), ends.max()
                case ops.Add():
                    bounds[node.name] = sum(lows), sum(highs)
                case ops.Activation("relu" | "clip"):
                    bounds[node.name] = lows[0], highs[0]
                case op if op.keeps_sign:
                    bounds[node.name] = min(lows), max(highs)
    return tensor in bounds and bounds[tensor][0] >= 0
