"""The paper's baseline, Feature Squeezing (Xu, Evans and Qi, NDSS 2018), with its squeezers for ImageNet."""

from dataclasses import dataclass

from hasi.data.preprocess import Pixels
from hasi.detect.filters import fewer_bits, median, non_local_means
from hasi.detect.verdict import Detector, distance
from hasi.passes import Backend, Logits, Pass, Request

SQUEEZERS = (fewer_bits, median, non_local_means)


def squeezed_distance(backend: Backend, pixels: Pixels, dense: Logits) -> tuple[float, list[Pass]]:
    """Returns the farthest that a squeezer moves the probabilities, and the passes."""
    passes = backend.run([Request(squeezer(pixels)) for squeezer in SQUEEZERS])
    return max(distance(one.logits, dense) for one in passes), passes


@dataclass(frozen=True)
class SqueezeDetector(Detector):
    threshold: float
    random = False

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= 2.001:
            raise ValueError("its squeezing threshold must be from 0 to 2")

    @classmethod
    def from_dict(cls, stored: dict) -> "SqueezeDetector":
        return cls(**stored)

    @property
    def limit(self) -> float:
        return self.threshold

    def measure(self, backend: Backend, pixels: Pixels, dense: Logits) -> tuple[float, list[Pass]]:
        return squeezed_distance(backend, pixels, dense)
