"""DeepAbstract's smaller network."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from hasi.api.models import Model
from hasi.data.dataset import ImageSet
from hasi.errors import InputError
from hasi.model.graph import Graph
from hasi.model.onnx_export import save_onnx
from hasi.model.simplify import fold_batch_norm
from hasi.model.torch_modes import own_modes
from hasi.progress import Progress, no_progress
from hasi.scan import abstraction
from hasi.scan.accuracy import accuracy
from hasi.scan.dense import to_fully_connected
from hasi.scan.pictures import MIN_IMAGES, sample_size

CONVOLUTIONS = ("filters", "dense", "keep")
MAX_IMAGES = 2048


@dataclass(frozen=True)
class MergedLayer:
    name: str
    before: int
    after: int


@dataclass(frozen=True, eq=False)
class Abstraction:
    graph: Graph
    layers: tuple[MergedLayer, ...]
    original_parameters: int
    parameters: int
    original_accuracy: float  # on the images that the search used
    accuracy: float
    images: int
    held_out_original_accuracy: float
    held_out_accuracy: float
    held_out_images: int

    def save(self, path: str | Path) -> None:
        """Writes the smaller network as ONNX."""
        save_onnx(self.graph, path)


@own_modes()
def abstract(
    model: Model,
    images: ImageSet,
    min_accuracy: float,
    convolutions: str = "filters",
    *,
    seed: int = 0,
    progress: Progress = no_progress,
) -> Abstraction:
    """Merges as many neurons as `min_accuracy` allows on three quarters of the images; the rest check it.

    `convolutions` is `filters` (merge whole filters), `dense` (convert to fully connected first) or `keep`.
    """
    if convolutions not in CONVOLUTIONS:
        raise InputError(f"--convolutions takes {', '.join(CONVOLUTIONS)}, not {convolutions!r}")
    if not 0 < min_accuracy <= 1:
        raise InputError(f"--min-accuracy must be above 0 and at most 1, not {min_accuracy}")
    if (given := model.classes.label(images).labels) is None or len(images) < MIN_IMAGES:
        raise InputError(
            f"measuring accuracy takes {MIN_IMAGES} or more labelled images, unlike {images.name}"
        )
    original = fold_batch_norm(model.graph)
    graph = to_fully_connected(original) if convolutions == "dense" else original
    if not (layers := abstraction.mergeable_layers(graph, convolutions == "filters")):
        raise InputError(f"with --convolutions {convolutions}, {graph.name} has no hidden layer to merge")

    rows = np.random.default_rng(seed).permutation(len(images))[: sample_size(graph.input_shape, MAX_IMAGES)]
    inputs = torch.from_numpy(model.preprocessing.normalise(images.select(rows).pixels(model.preprocessing)))
    labels, kept = torch.from_numpy(given[rows]), len(rows) // 4
    search, held_out = (inputs[kept:], labels[kept:]), (inputs[:kept], labels[:kept])
    if (before := accuracy(graph, *search)) < min_accuracy:
        raise InputError(
            f"{graph.name} is only {before:.1%} accurate before any merging, under --min-accuracy "
            f"{min_accuracy}; lower that, or check the scaling and the crop"
        )
    merged = abstraction.abstract(graph, layers, *search, min_accuracy, seed, progress)
    return Abstraction(
        graph=merged,
        layers=tuple(MergedLayer(name, graph.shapes[name][0], merged.shapes[name][0]) for name in layers),
        original_parameters=original.learned_values,
        parameters=merged.learned_values,
        original_accuracy=before,
        accuracy=accuracy(merged, *search),
        images=len(rows) - kept,
        held_out_original_accuracy=accuracy(original, *held_out),
        held_out_accuracy=accuracy(merged, *held_out),
        held_out_images=kept,
    )
