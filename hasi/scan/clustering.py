"""k-means over neurons' activation vectors, and each cluster's representative."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from hasi.model import ops
from hasi.model.floating import ACTIVATIONS
from hasi.model.graph import Graph, Node
from hasi.quiet import ignoring_warnings

Indices = NDArray[np.int64]

BLOCK_NEURONS = 8192  # k grows with the layer, so k-means is quadratic; larger maps are clustered in bands
_CAREFUL_START_UP_TO = 256  # k-means++ picks its k starts one by one, which then costs more than the rest
_ITERATIONS = 10


@dataclass(frozen=True, eq=False)
class Clusters:
    representatives: Indices  # for each cluster, its neuron nearest the centroid
    assignment: Indices  # for each neuron, its cluster


def activation_after(graph: Graph, layer: str) -> Callable[[Tensor], Tensor]:
    """The activation function that alone reads a layer; the identity if there is none."""
    match graph.readers(layer):
        case [Node(op=ops.Activation(kind, parameters))]:
            return lambda values: ACTIVATIONS[kind](values, *parameters)
    return lambda values: values


def cluster(vectors: ops.Floats, count: int, seed: int) -> Clusters:
    """`vectors` is (neurons, inputs). Identical neurons share a cluster, so there may be under `count`."""
    distinct, first, inverse, repeats = np.unique(
        vectors, axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    if count >= len(distinct):
        return Clusters(first, inverse.ravel())
    start = "k-means++" if count <= _CAREFUL_START_UP_TO else "random"
    with ignoring_warnings(category=ConvergenceWarning):  # fewer clusters than asked for are fine
        means = KMeans(count, init=start, n_init=1, max_iter=_ITERATIONS, random_state=seed % 2**32)
        means.fit(distinct, sample_weight=repeats)
    nearest_first = np.argsort(np.linalg.norm(distinct - means.cluster_centers_[means.labels_], axis=1))
    used, position = np.unique(means.labels_[nearest_first], return_index=True)
    return Clusters(first[nearest_first[position]], np.searchsorted(used, means.labels_)[inverse.ravel()])


def representative_mask(activations: ops.Floats, rate: float, seed: int) -> NDArray[np.bool_]:
    """Marks representatives for `rate` of a layer's values. `activations` is (inputs, channels, ...)."""
    inputs, channels, *_ = activations.shape
    by_position = activations.reshape(inputs, channels, -1).transpose(2, 1, 0)
    masks = []
    for band in np.array_split(by_position, min(len(by_position), -(-activations[0].size // BLOCK_NEURONS))):
        vectors = band.reshape(-1, inputs)
        mask = np.zeros(len(vectors), bool)
        mask[cluster(vectors, max(1, round(rate * len(vectors))), seed).representatives] = True
        masks.append(mask.reshape(-1, channels))
    return np.concatenate(masks).T.reshape(activations.shape[1:])
