"""Fits a model's int8 ranges and its detectors to benign images."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from hasi.api.deploy import deploy_uncalibrated
from hasi.api.models import Model
from hasi.attacks.folder import digest
from hasi.attacks.sets import check_benign
from hasi.data.dataset import ImageSet
from hasi.detect.calibration import BenignSet, allowed_false_positives
from hasi.detect.fitting import fit_methods
from hasi.detect.profile import METHODS, Profile, fingerprint
from hasi.errors import InputError
from hasi.progress import Progress, no_progress
from scheduler.hardware import Hardware
from scheduler.noise import noisy_layers
from scheduler.software import SoftwareBackend

LEAST_AGREEMENT = 0.9  # the zoo's networks reach 95% or more


@dataclass(frozen=True)
class Calibration(Profile):
    int8_agreement: float  # share of the images that the int8 and the float model put in the same class

    @property
    def suits_int8(self) -> bool:
        return self.int8_agreement >= LEAST_AGREEMENT


def calibrate(
    model: Model,
    images: ImageSet,
    fpr: float = 0.05,
    *,
    methods: Collection[str] = (),
    seed: int | None = None,
    progress: Progress = no_progress,
) -> Calibration:
    """`fpr` bounds the expected false-positive rate on new images like these. Labels are not used.

    Without `methods`, all are fitted. Copies of an image count once.
    """
    allowed_false_positives(len(images), fpr)
    if unknown := [name for name in methods if name not in METHODS]:
        raise InputError(f"unknown method {unknown[0]!r}: name {', '.join(METHODS)}")
    if len(model.labels) < 2:
        raise InputError(f"{model.graph.name} has one output, and the detector needs a score for each class")
    check_benign(images)
    images = _distinct(images, progress)
    allowed_false_positives(len(images), fpr)
    float_classes: list[int] = []
    # Each filter's rate has the same distribution on every design, so one profile serves them all.
    deployment, ranges = deploy_uncalibrated(model, Hardware(), images, progress, float_classes.append)
    if not noisy_layers(deployment.tables):
        raise InputError(f"{model.graph.name} has no layer between its first and last to take the noise")
    benign = BenignSet(
        SoftwareBackend(deployment, seed),
        lambda index: model.preprocessing.fit(images.samples[index].read()),
        len(images),
        fpr,
        progress,
    )
    return Calibration(
        model=model.graph.name,
        fingerprint=fingerprint(deployment.model),
        images=len(images),
        false_positive_rate=fpr,
        detectors=fit_methods(benign, methods or METHODS),
        preprocessing=model.preprocessing,
        ranges=ranges,
        int8_agreement=float(np.equal(float_classes, [logits.argmax() for logits in benign.dense]).mean()),
    )


def _distinct(images: ImageSet, progress: Progress) -> ImageSet:
    first: dict[str, int] = {}
    for index, sample in enumerate(images):
        progress("Looking for copies", index, len(images))
        first.setdefault(digest(sample.read()), index)
    return images.select(first.values())
