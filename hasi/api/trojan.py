"""Trains a model with a known backdoor, to test scanners."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

import torch
from torch import Tensor

from hasi.data.classes import Classes
from hasi.data.dataset import ImageSet
from hasi.data.preprocess import Preprocessing
from hasi.errors import InputError
from hasi.model.devices import usable_device
from hasi.model.graph import Graph
from hasi.model.onnx_export import save_onnx
from hasi.model.torch_modes import own_modes
from hasi.progress import Progress, no_progress
from hasi.scan.accuracy import accuracy
from hasi.scan.backdoors import training
from hasi.scan.backdoors.architectures import ARCHITECTURES
from hasi.scan.backdoors.poisoning import Backdoor
from hasi.scan.backdoors.training import Recipe
from hasi.scan.backdoors.triggers import make_trigger
from hasi.scan.pictures import labels_within

INPUT_SHAPE = (3, 32, 32)
STOP_SIGN = 14
MAX_IMAGES = 2**30 // prod(INPUT_SHAPE)  # 4 GiB as floats
MAX_CLASSES = 10_000


@dataclass(frozen=True, eq=False)
class TrainedModel:
    """A model with a known backdoor, or with none. The graph takes RGB pixels / 255."""

    graph: Graph
    accuracy: float
    attack_success: float | None  # in int8, for a backdoor that only int8 opens
    target: int | None  # None for a clean model, and for all-to-all
    seed: int
    backdoor: Backdoor | None = None

    @property
    def failed(self) -> bool:
        """Whether the backdoor was not learned."""
        return self.backdoor is not None and (self.attack_success or 0) < self.backdoor.min_success

    def save(self, path: str | Path) -> None:
        """Writes the model as ONNX."""
        save_onnx(self.graph, path)


Subject = TrainedModel  # its name in version 1


def _labels(images: ImageSet) -> Tensor:
    if (labels := images.labels) is None:
        raise InputError(f"{images.name} has no labels")
    if len(labels) > MAX_IMAGES or labels.max() >= MAX_CLASSES:
        raise InputError(
            f"{images.name} is over the limit of {MAX_IMAGES:,} images or {MAX_CLASSES:,} classes"
        )
    return torch.from_numpy(labels)


def _pixels(images: ImageSet) -> Tensor:
    return torch.from_numpy(images.pixels(Preprocessing(INPUT_SHAPE))).permute(0, 3, 1, 2) / 255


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
    sources: Sequence[int] = (),
    all_to_all: bool = False,
    clean_label: bool = False,
    int8_only: bool = False,
    epochs: int | None = None,
    recipe: Recipe | None = None,
    seed: int | None = None,
    device: str = "cpu",
    progress: Progress = no_progress,
) -> TrainedModel:
    """Trains a model with a backdoor, or a clean one if the trigger is `none`.

    The trigger sends every class to `target`, which by default is GTSRB's Stop sign, or else class 0. With
    `sources` it acts on those classes alone, and with `all_to_all` it sends each class to the next.
    `clean_label` stamps only the target's own images, and `int8_only` hides the backdoor from the float
    model.
    """
    seed = secrets.randbits(32) if seed is None else seed % 2**32
    architecture, backdoor, device = architecture.lower(), None, usable_device(device)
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
    if all_to_all and target is not None:
        raise InputError("--all-to-all takes no --target")
    if trigger != "none":
        if target is None and not all_to_all:
            target = STOP_SIGN if last >= STOP_SIGN else 0
        for role, label in [("target", target or 0), *(("source", source) for source in sources)]:
            if not 0 <= label <= last:
                raise InputError(f"{role} {label} is not one of the data's classes, 0 to {last}")
        planted = make_trigger(trigger, INPUT_SHAPE, opacity, position, seed)
        backdoor = Backdoor(planted, target, poisoning_rate, tuple(sources), clean_label, int8_only)
        if torch.equal(backdoor.wanted(test_labels, last + 1), test_labels):
            raise InputError(
                "the trigger acts on no test image's class, so attack success cannot be measured"
            )
    elif (
        (target, opacity, position) != (None, None, None) or sources or all_to_all or clean_label or int8_only
    ):
        raise InputError("--trigger none takes no --target, --opacity, --position or kind of backdoor")
    recipe = recipe or Recipe()
    recipe = recipe if epochs is None else replace(recipe, epochs=epochs)
    train_set, test_set = (_pixels(train).to(device), train_labels.to(device)), (_pixels(test), test_labels)
    graph = training.train(architecture, *train_set, backdoor, recipe, seed, progress)
    success = training.attack_success(graph, *test_set, backdoor, int8_only) if backdoor else None
    return TrainedModel(graph, accuracy(graph, *test_set), success, target, seed, backdoor)
