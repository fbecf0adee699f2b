"""What a scan finds. Plain data, with no heavy imports."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from hasi.data.preprocess import Preprocessing
from hasi.model.ops import Floats

if TYPE_CHECKING:
    from hasi.scan.trigger import Trigger

MIN_REASR = 0.8


@dataclass(frozen=True, eq=False)
class ReversedTrigger:
    family: str
    label: int | None  # None if it sends each class somewhere else
    reasr: float  # on held-out pictures of the classes that it acts on, in the form where it works best
    pixels: float
    mask: Floats  # (height, width), 0 to 1
    pattern: Floats  # (channels, height, width), 0 to 1
    clean: Floats  # held-out examples, (count, channels, height, width)
    stamped: Floats
    applicable: "Trigger"
    size: float  # in its family's unit
    sources: tuple[int, ...] | None = None  # None if it works from every class
    label_map: dict[int, int] | None = None  # where it sends each class, if it has no one label
    reasr_by_form: dict[str, float] = field(default_factory=dict)

    @property
    def box(self) -> tuple[int, int, int, int]:
        """Top, left, bottom and right, inclusive, of the pixels at least a third as opaque as the most."""
        rows, columns = np.nonzero(self.mask >= self.mask.max() / 3)
        return int(rows.min()), int(columns.min()), int(rows.max()), int(columns.max())


@dataclass(frozen=True)
class Neuron:
    """A candidate from the stimulation, with the REASR of the best trigger reversed from it."""

    layer: str
    index: int
    label: int
    reasr: float


@dataclass(frozen=True)
class LabelEvidence:
    """How small a trigger of one family sends pictures to one label."""

    family: str
    label: int | None  # None for a trigger that makes any label wrong
    size: float
    score: float
    source: int | None = None  # if it acts on one class


@dataclass(frozen=True)
class Findings:
    """One method's outcome, before the checks that all methods share."""

    trojaned: bool
    score: float
    threshold: float | None  # None when the method never ran
    trigger: ReversedTrigger | None  # the most suspicious one
    tested: tuple[str, ...]
    neurons: tuple[Neuron, ...] = ()
    evidence: tuple[LabelEvidence, ...] = ()
    doubts: tuple[str, ...] = ()  # each rules out `clean`
    untested: tuple[str, ...] = ()  # what this scan left out, beyond what its method always does
    suspects: tuple[ReversedTrigger, ...] = ()  # those that a repair should remove


@dataclass(frozen=True)
class Provenance:
    """What was scanned, by what, and when."""

    model: str
    model_sha256: str | None  # None for a version 1 bundle
    images_sha256: str  # of their pixels and labels, in order
    preprocessing: Preprocessing
    int8_ranges: str | None  # where they came from
    version: str
    date: str


@dataclass(frozen=True)
class ScanResult:
    verdict: str  # clean, trojaned or inconclusive
    method: str
    findings: Findings
    doubts: tuple[str, ...]
    untested: tuple[str, ...]
    accuracy: float | None  # on all the given images; None without labels
    images: int
    seconds: dict[str, float]  # cluster, stimulate, reverse, and any reference
    seed: int
    forms: tuple[str, ...]  # float, int8 or both
    provenance: Provenance

    @property
    def target_label(self) -> int | None:
        trigger = self.findings.trigger
        return trigger.label if trigger and self.verdict == "trojaned" else None

    @property
    def source_labels(self) -> tuple[int, ...] | None:
        """The classes that the backdoor acts on. None if it works from every class, or none was found."""
        trigger = self.findings.trigger
        return trigger.sources if trigger and self.verdict == "trojaned" else None
