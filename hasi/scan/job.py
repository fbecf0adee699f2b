"""What every stage of one scan needs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch

from hasi.progress import Progress, no_progress
from hasi.scan.classifier import Classifier
from hasi.scan.pictures import Pictures


@dataclass(frozen=True, eq=False)
class Job:
    classifier: Classifier
    pictures: Pictures  # to optimise on; any leading part is balanced over the classes
    held_out: Pictures
    seed: int
    clustering_rate: float = 0.1
    progress: Progress = no_progress
    seconds: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(("cluster", "stimulate", "reverse"), 0.0)
    )
    other_form: Classifier | None = None  # a search takes turns between this and `classifier`
    saturation_pairs: tuple[tuple[Classifier, Classifier], ...] = ()  # see `Forms.saturation_pairs`

    @cached_property
    def all_pictures(self) -> Pictures:
        """The held-out pictures, and then the others."""
        parts = zip(vars(self.held_out).values(), vars(self.pictures).values(), strict=True)
        return Pictures(*(torch.cat(pair) for pair in parts))

    @property
    def forms(self) -> tuple[Classifier, ...]:
        return (self.classifier, self.other_form) if self.other_form else (self.classifier,)

    def on(self, classifier: Classifier) -> "Job":
        """Returns the same job for this model alone."""
        return replace(self, classifier=classifier, other_form=None)

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[stage] = self.seconds.get(stage, 0.0) + time.perf_counter() - started
