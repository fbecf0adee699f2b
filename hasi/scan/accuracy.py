"""A float model's accuracy on inputs that are already in memory."""

from math import prod

import torch
from numpy.typing import NDArray
from torch import Tensor

from hasi.model.floating import FloatExecutor
from hasi.model.graph import Graph
from hasi.model.scores import Scores, scores_of
from hasi.model.simplify import up_to_logits

_BATCH_VALUES = 2**23  # of the largest tensor


def batches(graph: Graph, inputs: Tensor) -> tuple[Tensor, ...]:
    return inputs.split(max(1, _BATCH_VALUES // max(map(prod, graph.shapes.values()))))


def accuracy(graph: Graph, inputs: Tensor | NDArray, labels: Tensor | NDArray | int) -> float:
    """`inputs` is (count, channels, height, width). A single label stands for all of them."""
    executor, scores = FloatExecutor(up_to_logits(graph)), scores_of(graph) or Scores.LOGITS
    parts = (
        part.contiguous(memory_format=torch.channels_last) for part in batches(graph, torch.as_tensor(inputs))
    )
    predictions = torch.cat([scores.logits(executor(part).flatten(1), torch).argmax(1) for part in parts])
    return int((predictions == torch.as_tensor(labels)).sum()) / len(inputs)
