"""HASI's stochastic inference: noise that a benign input survives changes an adversarial one's answer."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, count, islice, tee
from math import exp, inf

import numpy as np
from numpy.typing import NDArray

from hasi.detect.verdict import Detector, distance, margin
from hasi.passes import Backend, Logits, Pass, run_one

MAX_DISTANCE = 2.0  # between two probability vectors
MAX_PASSES = 100


@dataclass(frozen=True)
class NoiseSchedule:
    """The rate climbs from `low_rate` at a margin of 0 towards `high_rate`."""

    low_rate: float
    high_rate: float
    margin_scale: float

    def __post_init__(self) -> None:
        if not (0 <= self.low_rate <= self.high_rate < 1 and 0 < self.margin_scale < inf):
            raise ValueError("its noise needs 0 <= low_rate <= high_rate < 1 and a positive margin_scale")

    def rate(self, dense: Logits) -> float:
        return self.high_rate - (self.high_rate - self.low_rate) * exp(-margin(dense) / self.margin_scale)

    def passes(self, backend: Backend, pixels: NDArray[np.uint8], dense: Logits) -> Iterator[Pass]:
        """Runs one more noisy pass for each that is taken."""
        rate = self.rate(dense)
        return (run_one(backend, pixels, rate) for _ in count())


@dataclass(frozen=True)
class StoppingRule:
    """A mean distance below a pair is benign, above it adversarial, and within it worth another pass."""

    first: tuple[float, float]  # the paper's t1' and t2'
    later: tuple[float, float]  # the paper's t1 and t2
    final: float  # decides after the last pass
    max_passes: int

    def __post_init__(self) -> None:
        (first_low, first_high), (later_low, later_high) = self.first, self.later
        if not 0 <= first_low <= later_low <= self.final <= later_high <= first_high <= MAX_DISTANCE:
            raise ValueError("its thresholds must nest, from first to later to final, within 0 to 2")
        if self.max_passes not in range(1, MAX_PASSES + 1):
            raise ValueError(f"its max_passes must be from 1 to {MAX_PASSES}")

    def decide(self, distances: Iterable[float]) -> tuple[bool, float, int]:
        """Returns whether the input is adversarial, its mean distance, and how many distances that took."""
        for passes, total in enumerate(accumulate(distances), 1):
            low, high = self.first if passes == 1 else self.later
            if not low <= (mean := total / passes) <= high or passes == self.max_passes:
                return mean > self.final, mean, passes
        raise ValueError("the distances ran out before a verdict")


@dataclass(frozen=True)
class HasiDetector(Detector):
    """The paper's method. Its score is the mean L1 distance of the noisy passes from the dense one."""

    noise: NoiseSchedule
    rule: StoppingRule

    @classmethod
    def from_dict(cls, stored: dict) -> "HasiDetector":
        rule = stored["rule"]
        pairs = {name: tuple(rule[name]) for name in ("first", "later")}
        return cls(NoiseSchedule(**stored["noise"]), StoppingRule(**rule | pairs))

    @property
    def limit(self) -> float:
        return self.rule.final

    def measure(self, backend: Backend, pixels: NDArray[np.uint8], dense: Logits) -> tuple[float, list[Pass]]:
        judged, kept = tee(self.noise.passes(backend, pixels, dense))
        _, mean, taken = self.rule.decide(distance(one.logits, dense) for one in judged)
        return mean, list(islice(kept, taken))
