"""Fits each method to benign images alone."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import count
from math import floor

import numpy as np

from hasi.detect.calibration import BenignSet, at_most
from hasi.detect.margin import MarginDetector
from hasi.detect.plus import Audit, Expectation, NoisyPass, PlusDetector, is_near_tie, second_pass
from hasi.detect.squeeze import SqueezeDetector, squeezed_distance
from hasi.detect.stochastic import MAX_DISTANCE, HasiDetector, NoiseSchedule, StoppingRule
from hasi.detect.verdict import Detector, distance
from hasi.errors import UntrustedError

HIGH_RATES = [step / 20 for step in range(16, 0, -1)]  # strongest first
LOW_RATE_SHARE = 0.4  # of the high rate
MARGIN_SCALE = 3  # median benign margins
# Noise is too strong once it moves over this share of benign images this far: the distance then saturates.
UPSET_SHARE, UPSET_DISTANCE = 0.05, 1.2
NOISY_PASSES = 4

PLUS_RATES = (0.3, 0.2, 0.1)  # 0.3 saves over a tenth of the cycles, and hardly moves a benign image
PLUS_SHIFT, SIDES_PER_SHIFT = 3, 64
TRIAL_IMAGES = 60  # of the more confident half, of which the noise may relabel `UPSET_SHARE`
CEILING = 1.5  # times the highest benign margin
# hasi+lite checks the lowest 10% of margins, the highest 5% and 0.4 of the rest: under half of all images.
AUDIT_QUANTILES, AUDIT_CHANCE = (0.1, 0.95), 0.4


def fit_methods(benign: BenignSet, methods: Collection[str]) -> dict[str, Detector]:
    """Fits each from the same random state, so for one seed it does not matter which others are fitted."""
    if not benign.median_margin:
        raise UntrustedError(
            "the model's top two classes tie on most images; check its weights and preprocessing"
        )
    generator, detectors = benign.backend.rng.bit_generator, dict[str, Detector]()
    state = generator.state
    if "hasi+" in methods or "hasi+lite" in methods:  # they share their passes
        detectors["hasi+"], detectors["hasi+lite"] = fit_plus(benign)
    for name, fit in (("hasi", fit_hasi), ("squeeze", fit_squeeze), ("margin", fit_margin)):
        if name in methods:
            generator.state = state
            detectors[name] = fit(benign)
    return detectors


def fit_plus(benign: BenignSet) -> tuple[PlusDetector, PlusDetector]:
    """Fits `hasi+` and `hasi+lite`."""
    noisy, margins = _strongest_noise(benign), benign.margins
    kept = np.array([_kept_margin(benign, noisy, index) for index in benign.each("hasi+: noisy passes")])
    on_line = np.array([not is_near_tie(margin, benign.median_margin) for margin in margins])
    design = np.stack([margins * on_line, on_line], axis=1)
    solver = np.linalg.pinv(design)
    slope, intercept = (solver @ kept).tolist()
    expectation = Expectation(slope, intercept, benign.median_margin)
    # Dividing by 1 - leverage scores each image as if the line had been fitted without it, like a new one.
    leverage = np.minimum((design * solver.T).sum(axis=1), 0.99)
    scores = np.array(list(map(expectation.shortfall, margins, kept))) / (1 - leverage)
    full = PlusDetector(noisy, expectation, benign.threshold(scores), CEILING * float(margins.max()))
    low, high = np.quantile(margins, AUDIT_QUANTILES).tolist()
    audit = Audit(low, high, AUDIT_CHANCE)
    skipped = [audit.skips(margin, benign.backend.rng) for margin in margins]
    return full, replace(full, audit=audit, threshold=benign.threshold(np.where(skipped, 0, scores)))


def _kept_margin(benign: BenignSet, noisy: NoisyPass, index: int) -> float:
    return second_pass(noisy, benign.backend, benign.read(index), benign.dense[index], benign.median_margin)[
        0
    ]


def _strongest_noise(benign: BenignSet) -> NoisyPass:
    """Chooses the strongest noise that leaves confident images their labels.

    A mirror does that for photos, but not for arrows or digits.
    """
    confident = np.flatnonzero(benign.margins >= benign.median_margin)
    sample = benign.backend.rng.permutation(confident)[:TRIAL_IMAGES].tolist()
    shift = min(PLUS_SHIFT, min(benign.read(0).shape[:2]) // SIDES_PER_SHIFT)
    # A shift and a mirror together move benign images less than the filter does, and undo attacks as well.
    views = [(shift, True, not shift), (shift, False, True)]
    for noisy in (NoisyPass(rate, *view) for rate in PLUS_RATES for view in views):
        relabelled = (
            _kept_margin(benign, noisy, index) < 0 for index in benign.each("hasi+: trying views", sample)
        )
        if at_most(floor(UPSET_SHARE * len(sample)), relabelled):
            break
    return noisy


def fit_squeeze(benign: BenignSet) -> SqueezeDetector:
    scores = (
        squeezed_distance(benign.backend, benign.read(index), benign.dense[index])[0]
        for index in benign.each("squeeze: three more passes")
    )
    return SqueezeDetector(benign.threshold(scores))


def fit_margin(benign: BenignSet) -> MarginDetector:
    """Splits the budget between the tails, less one image: a second tail is a second way to be extreme."""
    margins = sorted(benign.margins.tolist())
    if not benign.allowed:
        return MarginDetector(0.0, margins[-1])
    below = (benign.allowed - 1) // 2
    above = benign.allowed - 1 - below
    return MarginDetector(margins[below], margins[-1 - above])


def rule_around(threshold: float) -> StoppingRule:
    """Returns bounds that all rise with `threshold`, so a higher one never flags what a lower one passes."""
    room = MAX_DISTANCE - threshold
    first, later = ((threshold * (1 - width), threshold + room * width) for width in (0.5, 0.25))
    return StoppingRule(first, later, threshold, NOISY_PASSES)


def fit_hasi(benign: BenignSet) -> HasiDetector:
    def measure(noise: NoiseSchedule, index: int) -> float:
        dense = benign.dense[index]
        return distance(next(noise.passes(benign.backend, benign.read(index), dense)).logits, dense)

    tolerated = floor(UPSET_SHARE * benign.images)
    for high_rate in HIGH_RATES:
        noise = NoiseSchedule(LOW_RATE_SHARE * high_rate, high_rate, MARGIN_SCALE * benign.median_margin)
        stage = f"hasi: trying noise up to {high_rate:.0%}"
        if at_most(tolerated, (measure(noise, index) > UPSET_DISTANCE for index in benign.each(stage))):
            break

    # Fresh draws, since those above were chosen for being mild. Passes run only when a rule asks for them.
    measured: list[list[float]] = [[] for _ in range(benign.images)]

    def distances(index: int) -> Iterator[float]:
        for done in count():
            if done == len(measured[index]):
                measured[index].append(measure(noise, index))
            yield measured[index][done]

    low, high = 0.0, MAX_DISTANCE
    for _ in range(24):
        rule = rule_around((low + high) / 2)
        flagged = (rule.decide(distances(index))[0] for index in benign.each("hasi: setting thresholds"))
        low, high = (low, rule.final) if at_most(benign.allowed, flagged) else (rule.final, high)
    return HasiDetector(noise, rule_around(high))
