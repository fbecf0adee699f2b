"""Measures each method on benign images and adversarial examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hasi.api.deploy import ProfileSource, deploy
from hasi.api.models import Model
from hasi.api.overhead import Overhead
from hasi.attacks import evaluation as figures
from hasi.attacks.evaluation import AttackResult, Curves, Histogram, Judged, MethodResult
from hasi.attacks.folder import Record, digest, load_record
from hasi.attacks.sets import check_benign, example_sets
from hasi.data.dataset import ImageSet, Sample, load_images
from hasi.detect.profile import Profile
from hasi.detect.stochastic import MAX_DISTANCE, HasiDetector, NoiseSchedule, StoppingRule
from hasi.detect.trials import Trial, Trials
from hasi.detect.verdict import Detector
from hasi.errors import InputError
from hasi.files import make_folder
from hasi.progress import Progress, no_progress
from scheduler.backend import Deployment
from scheduler.hardware import Hardware
from scheduler.software import SoftwareBackend

FIXED_RATES = (0.1, 0.9)  # as in the paper's Figure 2


@dataclass(frozen=True)
class Evaluation:
    model: str
    hardware: str
    seed: int | None
    calibrated_fpr: float
    matched_fpr: float
    tries: int
    methods: dict[str, MethodResult]
    attacks: tuple[AttackResult, ...]
    against_k: Curves
    against_beta: Curves
    histograms: dict[str, Histogram]  # of the L1 distance, by noise
    host_ops: tuple[tuple[str, str], ...] = ()  # the name and kind of each layer that the overhead leaves out

    def missed_gates(self, min_detection: float | None = None, max_fpr: float | None = None) -> list[str]:
        """For the first method, at its calibrated threshold. Each set of examples must pass on its own."""
        (method, result), *_ = self.methods.items()
        missed = []
        if max_fpr is not None and (value := result.false_positives.value) > max_fpr:
            missed.append(f"{method} flags {value:.1%} of the benign images, over {max_fpr:.1%}")
        for attack in self.attacks if min_detection else ():
            if not attack.examples:
                missed.append(f"{attack.data} has no example that fools the model")
            elif (value := attack.detected[method].calibrated.value) < (min_detection or 0):
                missed.append(f"{method} detects {value:.1%} of {attack.data}, under {min_detection:.1%}")
        return missed


def evaluate(
    model: Model,
    benign: ImageSet,
    adversarial: str | Path | Sequence[str | Path],
    *,
    methods: Sequence[str] = (),
    matched_fpr: float = 0.06,
    tries: int = 1,
    histograms: bool = True,
    hardware: Hardware | None = None,
    profile: ProfileSource = None,
    seed: int | None = None,
    cache: str | Path | None = None,
    progress: Progress = no_progress,
) -> Evaluation:
    """Without `methods`, all in the profile. `cache` is a folder of results, for a later run to go on from.

    Each of `adversarial` is a folder from `attack`, any other DATA, or a folder of sets. In DATA, an image
    that is given its label is left out as a failed attack, and images of one name count as of one source.
    """
    if not 0 <= matched_fpr < 1 or tries < 1:
        raise InputError("--matched-fpr must be at least 0 and below 1, and --tries at least 1")
    paths = map(Path, [adversarial] if isinstance(adversarial, str | Path) else adversarial)
    sets = [_open(folder) for path in paths for folder in example_sets(path, len(model.labels))]
    check_benign(benign, (ImageSet(str(each.path), each.samples) for each in sets if each.samples))
    labels = benign.labels
    deployment, fitted = deploy(model, hardware or Hardware(), profile)
    detectors = {name: fitted.detector(name) for name in methods or fitted.detectors or ["hasi+"]}
    fixed = {f"rate {rate}": _one_pass_at(rate) for rate in FIXED_RATES if histograms}
    trials = software_trials(deployment, fitted, seed, Path(cache) if cache else None)

    def run(stage: str, samples: Sequence[Sample], tries: int) -> list[_Tried]:
        tried = []
        for done, sample in enumerate(samples):
            progress(stage, done, len(samples))
            pixels = deployment.preprocessing.fit(sample.read())
            tried.append(_Tried(digest(pixels), trials.run(detectors | fixed, pixels, tries)))
        return tried

    found = [each.examples(run(f"Examples in {each.path.name}", each.samples, tries)) for each in sets]
    if not any(found):
        raise InputError(f"no image in --adversarial fools {model.graph.name}; were they made for it?")
    overhead, clean = Overhead(deployment), run("Benign images", benign.samples, 1)

    def judged(method: str) -> tuple[list[Judged], list[list[Judged]]]:
        return _judged(clean, method), [_judged(examples, method) for examples in found if examples]

    results = {}
    for done, (method, detector) in enumerate(detectors.items()):
        progress("Simulating passes", done, len(detectors))
        ordinary, attacked = judged(method)
        matched = figures.matched_threshold(ordinary, matched_fpr)
        results[method] = MethodResult(
            detector.limit,
            matched,
            figures.false_positives(ordinary),
            figures.by_class(ordinary, labels),
            float(np.mean([overhead(one.trials[method]) for one in clean])),
            max(overhead(one.trials[method]) for group in (clean, *found) for one in group),
            figures.detected(attacked, matched),
            figures.roc(ordinary, attacked),
        )
    attacks = tuple(
        each.result(examples, results, fitted) for each, examples in zip(sets, found, strict=True)
    )
    noises = {name: name for name in fixed} | ({"adaptive": "hasi"} if "hasi" in detectors else {})
    return Evaluation(
        model.graph.name,
        deployment.hardware.name,
        seed,
        fitted.false_positive_rate,
        matched_fpr,
        tries,
        results,
        attacks,
        figures.against("confidence", attacks),
        figures.against("beta", attacks),
        {noise: figures.histogram(*judged(method)) for noise, method in noises.items()},
        overhead.host_ops,
    )


def software_trials(deployment: Deployment, profile: Profile, seed: int | None, cache: Path | None) -> Trials:
    if cache:
        make_folder(cache)
    setup = repr((profile.fingerprint, profile.preprocessing, deployment.hardware.rows))
    return Trials(SoftwareBackend(deployment, seed), setup, seed, cache)


@dataclass(frozen=True)
class _Tried:
    source: str
    trials: dict[str, Trial]  # by method

    @property
    def prediction(self) -> int:
        return next(iter(self.trials.values())).prediction


def _judged(images: list[_Tried], method: str) -> list[Judged]:
    pairs = ((one.source, one.trials[method]) for one in images)
    return [Judged(source, trial.score, trial.flagged, trial.always_flagged) for source, trial in pairs]


@dataclass(frozen=True)
class _Set:
    path: Path
    record: Record | None
    samples: tuple[Sample, ...]

    def examples(self, tried: list[_Tried]) -> list[_Tried]:
        """Those that fool the int8 model, each under the name of its source."""
        if not self.record:
            named = zip(tried, self.samples, strict=True)
            return [_Tried(Path(s.name).name, one.trials) for one, s in named if one.prediction != s.label]
        pairs = zip(tried, (attempt for attempt in self.record.attempts if attempt.example), strict=True)
        return [
            _Tried(attempt.digest, one.trials) for one, attempt in pairs if one.prediction == attempt.target
        ]

    def result(
        self, examples: list[_Tried], methods: dict[str, MethodResult], profile: Profile
    ) -> AttackResult:
        detected = {
            method: figures.detected([_judged(examples, method)], result.matched_threshold)
            for method, result in methods.items()
            if examples
        }
        if not (record := self.record):
            name, attempts = self.path.absolute().name, len(self.samples)
            return AttackResult(name, str(self.path), None, attempts, len(examples), None, detected)
        sources, counts = {one.source for one in examples}, (len(record.attempts), len(examples))
        counted = [each.example for each in record.attempts if each.example and each.digest in sources]
        name, strength = str(record.attack), figures.strength(counted, record.attack.confidence)
        if record.fingerprint != profile.fingerprint:  # the recorded margins are not this model's
            name, strength = f"{name} (other int8 model)", None
        elif record.detector not in (None, repr(profile.detectors.get("hasi+"))):
            name += " (other calibration)"
        return AttackResult(name, str(self.path), record.attack, *counts, strength, detected)


def _open(path: Path) -> _Set:
    if record := load_record(path):
        return _Set(path, record, load_images(*(path / example.file for example in record.examples)).samples)
    return _Set(path, None, load_images(path).samples)


def _one_pass_at(rate: float) -> Detector:
    """Scores the L1 distance of one pass at a fixed rate, and flags nothing."""
    bounds = (0.0, MAX_DISTANCE)
    return HasiDetector(NoiseSchedule(rate, rate, 1.0), StoppingRule(bounds, bounds, MAX_DISTANCE, 1))
