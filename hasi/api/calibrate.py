"""Fits a model's int8 ranges and its detectors to benign images."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from hasi.api.deployment.diagnosis import CLEAR_GAIN, better_preprocessing, float_logits, likely_cause
from hasi.api.deployment.profiles import deploy_uncalibrated
from hasi.api.models import Model
from hasi.data.dataset import ImageSet
from hasi.data.likeness import DistinctCount
from hasi.detect.calibration import BenignSet, allowed_false_positives
from hasi.detect.fitting import fit_methods
from hasi.detect.profile import METHODS, Profile, fingerprint
from hasi.detect.trust import DEFAULT_LIMITS, Limits, main_classes
from hasi.digests import pixels_digest
from hasi.errors import InputError, UntrustedError
from hasi.evaluate.sets import check_benign, label_benign
from hasi.progress import Progress, no_progress
from scheduler.hardware import Hardware
from scheduler.runtime.noise import noisy_layers
from scheduler.software import SoftwareBackend


@dataclass(frozen=True)
class Calibration(Profile):
    unused_labels: str | None  # why names in the data could not serve as labels


def calibrate(
    model: Model,
    images: ImageSet,
    fpr: float = 0.05,
    *,
    methods: Collection[str] = (),
    seed: int | None = None,
    limits: Limits = DEFAULT_LIMITS,
    progress: Progress = no_progress,
) -> Calibration:
    """Fits the int8 ranges, and `methods` or else every detector, to benign images.

    `fpr` bounds the expected false-positive rate on new images like these. Copies of an image count once.
    Labels only serve to check the model. Raises `UntrustedError` if the result would fall short of `limits`.
    """
    allowed_false_positives(len(images), fpr)
    if unknown := [name for name in methods if name not in METHODS]:
        raise InputError(f"unknown method {unknown[0]!r}: name {', '.join(METHODS)}")
    check_benign(images)
    images, unused_labels = label_benign(images, model.classes, limits)
    images, distinct = _without_copies(model, images, progress)
    allowed_false_positives(len(images), fpr)
    if shortfall := limits.about_distinct(distinct, len(images)):
        raise _refusal(shortfall, "thresholds from a few scenes flag most others, so add more varied images")

    # Each filter's rate has the same distribution on every design, so one profile serves them all.
    deployment, ranges = deploy_uncalibrated(model, Hardware(), images, progress)
    predictions = np.array(
        [each.argmax() for each in float_logits(model, images, model.preprocessing, progress)]
    )
    accuracy = None if images.labels is None else float(np.mean(predictions == images.labels))
    seen, classes = main_classes(predictions), len(model.labels)
    if shortfall := limits.about_accuracy(accuracy, classes) or limits.about_classes(
        seen, classes, len(images)
    ):
        raise _refusal(shortfall, likely_cause(model, images, predictions))
    doubtful = limits.min_accuracy is None and accuracy is not None and accuracy <= 1 - CLEAR_GAIN
    if doubtful and (advice := better_preprocessing(model, images)):
        raise _refusal(
            f"the model gets only {accuracy:.0%} right, and no --min-accuracy accepts that", advice
        )
    if not noisy_layers(deployment.tables):
        raise InputError(f"{model.graph.name} has no layer between its first and last to take the noise")

    benign = BenignSet(
        SoftwareBackend(deployment, seed),
        lambda index: model.preprocessing.fit(images.samples[index].read()),
        len(images),
        fpr,
        progress,
    )
    agreement = float(np.mean(predictions == [logits.argmax() for logits in benign.dense]))
    if shortfall := limits.about_agreement(agreement):
        raise _refusal(
            shortfall, "some layer's channels probably differ too much in size to share an int8 scale"
        )
    assert model.scores
    return Calibration(
        model=model.graph.name,
        fingerprint=fingerprint(deployment.model),
        architecture=model.graph.architecture,
        scores=model.scores,
        images=len(images),
        false_positive_rate=fpr,
        detectors=fit_methods(benign, methods or METHODS),
        preprocessing=model.preprocessing,
        ranges=ranges,
        int8_agreement=agreement,
        accuracy=accuracy,
        classes_seen=seen,
        distinct_images=distinct,
        unused_labels=unused_labels,
    )


def _without_copies(model: Model, images: ImageSet, progress: Progress) -> tuple[ImageSet, int]:
    """Returns the images that differ at all, and how many of those are not near-copies."""
    first, distinct = dict[str, int](), DistinctCount()
    for index, sample in enumerate(images):
        progress("Looking for copies", index, len(images))
        first.setdefault(pixels_digest(picture := sample.read()), index)
        distinct.add(model.preprocessing.fit(picture))
    return images.select(first.values()), len(distinct)


def _refusal(shortfall: str, cause: str) -> UntrustedError:
    return UntrustedError(f"no profile was made: {shortfall}.\nThe likely cause: {cause}.")
