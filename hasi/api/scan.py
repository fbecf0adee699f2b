"""Looks for a trojan in a model's weights."""

import secrets

from hasi.api.models import Model
from hasi.data.dataset import ImageSet
from hasi.model.devices import usable_device
from hasi.model.torch_modes import own_modes
from hasi.progress import Progress, no_progress
from hasi.scan import scanner
from hasi.scan.classifier import Classifier
from hasi.scan.result import ScanResult


@own_modes()
def scan(
    model: Model,
    images: ImageSet,
    method: str = "abs+",
    *,
    min_accuracy: float = 0.7,
    clustering_rate: float = 0.1,
    seed: int | None = None,
    device: str = "cpu",
    limit_work: bool = True,
    progress: Progress = no_progress,
) -> ScanResult:
    """Looks for a trojan, with clean and labelled images. Without a seed, one is drawn and recorded."""
    images = model.classes.label(images)
    classifier = Classifier(model.graph, model.preprocessing, usable_device(device))
    if limit_work:
        scanner.check_work(classifier)
    seed = secrets.randbits(32) if seed is None else seed % 2**32
    return scanner.scan(
        classifier, images, model.preprocessing, method, min_accuracy, clustering_rate, seed, progress
    )
