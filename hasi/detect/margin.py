"""A baseline with no second pass: a margin that benign images rarely have, low or high, is a finding."""

from dataclasses import dataclass
from math import inf

from hasi.data.preprocess import Pixels
from hasi.detect.verdict import Detector, margin
from hasi.passes import Backend, Logits, Pass

TIE = 1e-6  # keeps the score finite when the top two logits are equal


@dataclass(frozen=True)
class MarginDetector(Detector):
    """The score is the factor by which the margin lies below `low` or above `high`."""

    low: float
    high: float
    random = False

    def __post_init__(self) -> None:
        if not (0 <= self.low <= self.high and 0 < self.high < inf):
            raise ValueError("its margins need 0 <= low <= high, and a positive high")

    @classmethod
    def from_dict(cls, stored: dict) -> "MarginDetector":
        return cls(**stored)

    @property
    def limit(self) -> float:
        return 1.0

    def measure(self, backend: Backend, pixels: Pixels, dense: Logits) -> tuple[float, list[Pass]]:
        found = margin(dense)
        return max(self.low / max(found, TIE), found / self.high), []
