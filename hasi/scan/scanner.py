"""A whole scan: picks the pictures, runs a method, and decides how far its outcome can be trusted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from hasi.data.dataset import ImageSet
from hasi.data.preprocess import Preprocessing
from hasi.errors import InputError
from hasi.progress import Progress, no_progress
from hasi.scan import abs as plain_abs
from hasi.scan import abs_plus, doubts, neural_cleanse
from hasi.scan.classifier import Classifier
from hasi.scan.forms import Forms
from hasi.scan.job import Job
from hasi.scan.pictures import MIN_IMAGES, Pictures, balanced_order, labels_within, sample_size
from hasi.scan.result import Findings, Provenance, ScanResult

MAX_SCAN_MACS = 10**15

_BEYOND_THE_THESIS = (
    "triggers that act on only some source classes, or that send each class somewhere else",
    "warping, and triggers that change from image to image",
)
_BEYOND_ABS = (
    "larger patches",
    "faint overlays on the whole image",
    "labels that no likely neuron lifts",
    *_BEYOND_THE_THESIS,
)


@dataclass(frozen=True)
class Method:
    run: Callable[[Job], Findings]
    macs: Callable[[Classifier], int]  # an estimate of its work, with the backward passes
    untested: tuple[str, ...]
    fewest_classes: int | None = None  # for a method that looks for a label which stands out
    covers_int8: bool = False
    pictures: int = 512  # at most


METHODS = {
    "abs+": Method(abs_plus.scan, abs_plus.macs, abs_plus.UNTESTED, 2, covers_int8=True, pictures=1024),
    "abs-abstract": Method(partial(plain_abs.scan, clustered=True), plain_abs.macs, _BEYOND_ABS),
    "abs": Method(partial(plain_abs.scan, clustered=False), plain_abs.macs, _BEYOND_ABS),
    "neural-cleanse": Method(
        neural_cleanse.scan,
        neural_cleanse.macs,
        ("faint overlays on the whole image", "colour filters", *_BEYOND_THE_THESIS),
        doubts.MIN_CLASSES,
    ),
}


@dataclass(frozen=True)
class Settings:
    method: str
    min_accuracy: float
    clustering_rate: float
    limit_work: bool

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"unknown method {self.method!r}; choose from {', '.join(METHODS)}")
        if not (0 <= self.min_accuracy <= 1 and 0 < self.clustering_rate <= 1):
            raise InputError(
                "--min-accuracy must be from 0 to 1, and --clustering-rate above 0 and at most 1"
            )


def _check_work(classifier: Classifier, method: str) -> None:
    if (work := METHODS[method].macs(classifier)) > MAX_SCAN_MACS:
        raise InputError(
            f"scanning {classifier.graph.name} by {method} takes about {work:.0e} multiply-adds, "
            "which is many hours on a CPU; pass --no-limit to go ahead"
        )


def _pixels(images: ImageSet, preprocessing: Preprocessing, device: str) -> Tensor:
    return (torch.from_numpy(images.pixels(preprocessing)).to(device).permute(0, 3, 1, 2) / 255).contiguous()


def prepare(
    classifier: Classifier, images: ImageSet, preprocessing: Preprocessing, seed: int, most: int = 1024
) -> tuple[Pictures, float | None]:
    """Returns a class-balanced sample of the images, and the accuracy on all of them if they have labels."""
    if len(images) < MIN_IMAGES:
        raise InputError(
            f"a scan needs at least {MIN_IMAGES} clean images, and {images.name} has {len(images)}"
        )
    given = labels_within(images, classifier.classes)
    batches = np.array_split(np.arange(len(images)), -(-len(images) // classifier.batch_size))
    logits = (classifier(_pixels(images.select(rows), preprocessing, classifier.device)) for rows in batches)
    predictions = torch.cat([batch.argmax(1) for batch in logits]).cpu().numpy()
    labels = predictions if given is None else given
    rows = balanced_order(labels, seed)[: sample_size(preprocessing.shape, most)]
    pixels = _pixels(images.select(rows), preprocessing, classifier.device)
    pictures = Pictures(pixels, *(torch.from_numpy(a[rows]).to(pixels.device) for a in (labels, predictions)))
    return pictures, None if given is None else float((predictions == given).mean())


def scan(
    forms: Forms,
    images: ImageSet,
    settings: Settings,
    provenance: Provenance,
    seed: int,
    device: str = "cpu",
    progress: Progress = no_progress,
) -> ScanResult:
    method = METHODS[settings.method]
    classifier, *others = forms.classifiers(device, quick=method.covers_int8)
    if settings.limit_work:
        _check_work(classifier, settings.method)
    pictures, accuracy = prepare(classifier, images, forms.preprocessing, seed, method.pictures)
    job = Job(
        classifier,
        *pictures.split(by_class=method.covers_int8),
        seed,
        settings.clustering_rate,
        progress,
        other_form=next(iter(others), None),
    )
    feeding = doubts.about_feeding(accuracy, settings.min_accuracy)
    obstacles = doubts.against_searching(classifier, pictures)
    findings = Findings(False, 0.0, None, None, ())
    if not (obstacles or classifier.saw_nan):
        if job.other_form and (unlike := doubts.about_int8(job.other_form, job.held_out)):
            job, obstacles = job.on(classifier), unlike
        elif method.covers_int8:
            job = replace(job, saturation_pairs=forms.saturation_pairs(job.forms))
        findings = method.run(job)
        if method.fewest_classes:
            findings = doubts.weigh_comparison(
                findings, classifier.classes, pictures, not feeding, method.fewest_classes
            )
    reasons = (*feeding, *obstacles, *findings.doubts)
    if any(form.saw_nan for form in job.forms):
        reasons += ("the model gave NaN or infinity",)

    verdict = "trojaned" if findings.trojaned else "inconclusive" if reasons else "clean"
    scanned, untested = tuple(form.form for form in job.forms), (*findings.untested, *method.untested)
    if "float" not in scanned:
        untested += ("the float model, which a bundle does not hold",)
    if "int8" not in scanned:
        untested += ("the int8 model" + (f": {forms.why_no_int8}" if forms.why_no_int8 else ""),)
    return ScanResult(
        verdict,
        settings.method,
        findings,
        reasons,
        untested,
        accuracy,
        len(images),
        job.seconds,
        seed,
        scanned,
        provenance,
    )
