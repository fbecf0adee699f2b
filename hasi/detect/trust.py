"""The limits within which a calibration's verdicts mean something."""

import logging
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hasi.detect.profile import Profile
from hasi.errors import InputError, UntrustedError

MAIN_SHARE = 0.95  # of the images; the classes that hold the rest are strays


@dataclass(frozen=True)
class Limits:
    """The least that a calibration must show. One left as None follows from its classes and images."""

    min_accuracy: float | None = None
    min_agreement: float = 0.9  # the zoo's networks reach 95% or more
    min_classes: int | None = None
    min_distinct: int | None = None

    def __post_init__(self) -> None:
        for name, share in (("accuracy", self.min_accuracy), ("agreement", self.min_agreement)):
            if share is not None and not 0 <= share <= 1:
                raise InputError(f"--min-{name} takes a share from 0 to 1, such as 0.5, not {share:g}")

    def about_accuracy(self, accuracy: float | None, classes: int) -> str | None:
        """Returns what falls short and which flag accepts it, or else None. So do the next three."""
        halfway_from_chance = (1 + 1 / max(classes, 1)) / 2
        least = halfway_from_chance if self.min_accuracy is None else self.min_accuracy
        if accuracy is None or accuracy >= least:
            return None
        return (
            f"the model gets {accuracy:.0%} of the labelled images right, and --min-accuracy is {least:.2g}"
        )

    def about_agreement(self, agreement: float | None, classes: int) -> str | None:
        if agreement is None or agreement >= self.min_agreement:
            return None
        kept = "label on {:.0%} of the images" if classes else "output to {:.0%} of its variance"
        return (
            f"int8, which the accelerator runs, gives the float model's {kept.format(agreement)}, "
            f"and --min-agreement is {self.min_agreement:g}"
        )

    def about_classes(self, seen: int | None, classes: int, images: int) -> str | None:
        least = max(2, min(10, classes // 3, images // 8)) if self.min_classes is None else self.min_classes
        if seen is None or seen >= least:
            return None
        return f"the model puts the images in {seen} of its {classes} classes, and --min-classes is {least}"

    def about_distinct(self, distinct: int | None, images: int) -> str | None:
        least = min(50, images // 4) if self.min_distinct is None else self.min_distinct
        if distinct is None or distinct >= least:
            return None
        return f"the {images} images are near-copies of {distinct}, and --min-distinct is {least}"

    def hold(self, profile: Profile, classes: int, source: str) -> None:
        """Refuses a stored profile that `calibrate` would not write under these limits."""
        shortfall = (
            self.about_accuracy(profile.accuracy, classes)
            or self.about_classes(profile.classes_seen, classes, profile.images)
            or self.about_distinct(profile.distinct_images, profile.images)
            or self.about_agreement(profile.int8_agreement, classes)
        )
        if profile.from_version_1:
            logging.getLogger(__name__).warning(
                f"{source} is version 1. It cannot show that it is of this very model, or that its "
                "calibration was sound; calibrate again to have both checked"
            )
        if shortfall:
            raise UntrustedError(
                f"{source} cannot be trusted: in its calibration, {shortfall}. "
                "Calibrate again to see the likely cause, or lower that limit on purpose"
            )


DEFAULT_LIMITS = Limits()


def main_classes(predictions: NDArray[np.int64]) -> int:
    """Returns the fewest classes that hold `MAIN_SHARE` of the predictions."""
    counts = np.sort(np.unique(predictions, return_counts=True)[1])[::-1]
    return int(np.searchsorted(counts.cumsum(), MAIN_SHARE * len(predictions))) + 1
