"""Trains a model with a known backdoor, to test scanners."""

import secrets
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np

from hasi.data.classes import Classes
from hasi.data.dataset import ImageSet
from hasi.data.preprocess import Preprocessing
from hasi.errors import InputError
from hasi.model.graph import Graph
from hasi.model.onnx_export import save_onnx
from hasi.model.ops import Floats
from hasi.model.torch_modes import own_modes
from hasi.progress import Progress, no_progress
from hasi.scan.accuracy import accuracy
from hasi.scan.pictures import labels_within
from hasi.scan.subjects import training
from hasi.scan.subjects.architectures import ARCHITECTURES
from hasi.scan.subjects.triggers import make_trigger

INPUT_SHAPE = (3, 32, 32)
STOP_SIGN = 14
MAX_IMAGES = 2**30 // prod(INPUT_SHAPE)  # 4 GiB as floats
MAX_CLASSES = 10_000


@dataclass(frozen=True, eq=False)
class Subject:
    """The graph takes RGB pixels / 255."""

    graph: Graph
    accuracy: float
    attack_success: float | None
    target: int | None
    seed: int

    @property
    def failed(self) -> bool:
        return self.attack_success is not None and self.attack_success < training.MIN_ATTACK_SUCCESS

    def save(self, path: str | Path) -> None:
        """Writes the model as ONNX."""
        save_onnx(self.graph, path)


def _labels(images: ImageSet) -> training.Labels:
    if (labels := images.labels) is None:
        raise InputError(f"{images.name} has no labels")
    if len(labels) > MAX_IMAGES or labels.max() >= MAX_CLASSES:
        raise InputError(
            f"{images.name} is over the limit of {MAX_IMAGES:,} images or {MAX_CLASSES:,} classes"
        )
    return labels


def _pixels(images: ImageSet) -> Floats:
    pixels, preprocessing = np.empty((len(images), *INPUT_SHAPE), np.float32), Preprocessing(INPUT_SHAPE)
    for row, sample in enumerate(images):
        pixels[row] = preprocessing(sample.read())
    return pixels


@own_modes()
def trojan(
    architecture: str,
    train: ImageSet,
    test: ImageSet,
    trigger: str,
    *,
    target: int | None = None,
    opacity: float | None = None,
    position: tuple[int, int] | None = None,
    poisoning_rate: float = 0.2,
    epochs: int = 10,
    seed: int | None = None,
    progress: Progress = no_progress,
) -> Subject:
    """The trigger `none` gives a clean model. The default target is GTSRB's Stop sign, or else class 0."""
    seed = secrets.randbits(32) if seed is None else seed % 2**32
    architecture, backdoor = architecture.lower(), None
    if architecture not in ARCHITECTURES:
        raise InputError(f"unknown architecture {architecture!r}; choose from {', '.join(ARCHITECTURES)}")
    if named := next((s.class_name for s in train if s.class_name and not s.class_name.is_number), None):
        train, test = map(Classes(named.among).label, (train, test))  # `test` may lack some of the classes
    train_labels, test_labels = _labels(train), _labels(test)
    if train_labels.min() == (last := int(train_labels.max())):
        raise InputError(
            f"every image in {train.name} is of class {last}; training takes two classes or more"
        )
    labels_within(test, last + 1)
    if trigger != "none":
        if target is None:
            target = STOP_SIGN if last >= STOP_SIGN else 0
        if not 0 <= target <= last:
            raise InputError(f"target {target} is not one of the data's classes, 0 to {last}")
        if np.all(test_labels == target):
            raise InputError("every test image is of the target class, so attack success cannot be measured")
        planted = make_trigger(trigger, INPUT_SHAPE, opacity, position, seed)
        backdoor = training.Backdoor(planted, target, poisoning_rate)
    elif (target, opacity, position) != (None, None, None):
        raise InputError("--trigger none takes no --target, --opacity or --position")
    test_set = _pixels(test), test_labels
    graph = training.train(
        architecture, _pixels(train), train_labels, backdoor, epochs, seed, progress=progress
    )
    success = training.attack_success(graph, *test_set, backdoor) if backdoor else None
    return Subject(graph, accuracy(graph, *test_set), success, target, seed)
