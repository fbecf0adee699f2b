"""`hasi+`: one noisy pass over an altered copy of the image, judged by how much margin the label keeps.

A perturbation is fitted to the exact pixels as much as to the weights. A benign image keeps most of its
margin when both change; an adversarial one falls back towards its true class.
"""

from dataclasses import astuple, dataclass, replace
from math import inf, isfinite

import numpy as np
from numpy.typing import NDArray

from hasi.data.preprocess import Pixels
from hasi.detect.filters import median_places
from hasi.detect.verdict import Detector, margin
from hasi.passes import Backend, Logits, Pass, run_one

MAX_SHIFT = 64
# An input whose margin is under this share of the median is a near-tie. A mirror and the full noise flip many
# benign ones, while an attack that stops at the boundary is undone by far less.
NEAR_TIE = 0.25
GENTLE = 1 / 3  # of the rate for a near-tie, and of the loss of margin that is tolerated at an exact tie


def is_near_tie(dense_margin: float, median_margin: float) -> bool:
    return dense_margin < NEAR_TIE * median_margin


@dataclass(frozen=True)
class NoisyPass:
    """How the second pass differs from the first."""

    rate: float
    shift: int  # unless it is 0, the image moves by 1 to this many pixels along each axis
    mirror: bool  # left to right
    median: bool  # of 2 x 2 pixels

    def __post_init__(self) -> None:
        if not (0 <= self.rate < 1 and type(self.shift) is int and 0 <= self.shift <= MAX_SHIFT):
            raise ValueError(f"its probe needs a rate from 0 to below 1, and a shift from 0 to {MAX_SHIFT}")
        if type(self.mirror) is not bool or type(self.median) is not bool:
            raise ValueError("its probe's mirror and median must be true or false")

    def gentler(self) -> "NoisyPass":
        return replace(self, rate=self.rate * GENTLE, mirror=False)

    def view(self, pixels: Pixels, rng: np.random.Generator) -> NDArray[np.intp]:
        """Draws the altered image afresh, as flat indices into `pixels`. Edges are reflected."""

        def shifted(side: int) -> NDArray:
            step = rng.choice([-1, 1]) * rng.integers(1, self.shift + 1) if self.shift else 0
            return np.pad(np.arange(side), self.shift, "reflect")[self.shift + step :][:side]

        places = median_places(pixels) if self.median else np.arange(pixels.size).reshape(pixels.shape)
        rows, columns = map(shifted, pixels.shape[:2])
        return places[rows][:, columns[::-1] if self.mirror else columns]


def second_pass(
    noisy: NoisyPass, backend: Backend, pixels: Pixels, dense: Logits, median_margin: float
) -> tuple[float, Pass]:
    """Returns the margin that the label keeps in a noisy pass, negative once another wins, and that pass."""
    noisy, label = noisy.gentler() if is_near_tie(margin(dense), median_margin) else noisy, dense.argmax()
    result = run_one(backend, pixels.ravel()[noisy.view(pixels, backend.rng)], noisy.rate)
    logits = result.logits
    return float(logits[label] - np.delete(logits, label).max()), result


@dataclass(frozen=True)
class Expectation:
    """The margin that a benign image keeps in the second pass: `slope * margin + intercept`."""

    slope: float
    intercept: float
    median_margin: float

    def __post_init__(self) -> None:
        if not (all(map(isfinite, astuple(self))) and self.median_margin > 0):
            raise ValueError("its expectation needs finite numbers, and a positive median_margin")

    def shortfall(self, dense_margin: float, kept: float) -> float:
        """Returns the margin lost beyond expectation, scaled because confident images stray further."""
        if is_near_tie(dense_margin, self.median_margin):
            scale = GENTLE * self.median_margin + (1 - GENTLE) * dense_margin / NEAR_TIE
            return max(0.0, (dense_margin - kept) / scale)
        scale = self.median_margin + min(dense_margin, 2 * self.median_margin)
        return max(0.0, (self.slope * dense_margin + self.intercept - kept) / scale)


@dataclass(frozen=True)
class Audit:
    """A margin from `low` to `high` gets its second pass only with this `chance`."""

    low: float
    high: float
    chance: float

    def __post_init__(self) -> None:
        if not (0 <= self.low <= self.high < inf and 0 < self.chance <= 1):
            raise ValueError("its audit needs 0 <= low <= high, and a chance above 0 and up to 1")

    def skips(self, dense_margin: float, rng: np.random.Generator) -> bool:
        return self.low <= dense_margin <= self.high and rng.random() >= self.chance


@dataclass(frozen=True)
class PlusDetector(Detector):
    probe: NoisyPass  # as the profile names it
    expectation: Expectation
    threshold: float
    ceiling: float  # a margin above this is adversarial with no second pass
    audit: Audit | None = None  # makes it `hasi+lite`

    def __post_init__(self) -> None:
        if not (0 <= self.threshold < inf and 0 < self.ceiling < inf):
            raise ValueError("it needs a threshold of at least 0, and a positive ceiling")

    @classmethod
    def from_dict(cls, stored: dict) -> "PlusDetector":
        audit = None if stored["audit"] is None else Audit(**stored["audit"])
        parts = NoisyPass(**stored["probe"]), Expectation(**stored["expectation"])
        return cls(*parts, stored["threshold"], stored["ceiling"], audit)

    @property
    def limit(self) -> float:
        return self.threshold

    def measure(self, backend: Backend, pixels: Pixels, dense: Logits) -> tuple[float, list[Pass]]:
        dense_margin = margin(dense)
        if dense_margin > self.ceiling:
            return self.threshold + dense_margin / self.ceiling, []
        if self.audit and self.audit.skips(dense_margin, backend.rng):
            return 0.0, []
        kept, result = second_pass(self.probe, backend, pixels, dense, self.expectation.median_margin)
        return self.expectation.shortfall(dense_margin, kept), [result]
