"""Which attack to run, and how."""

from dataclasses import dataclass
from math import inf

from hasi.errors import InputError

ATTACKS = ("cw-l0", "cw-l2", "cw-linf", "ead-l1", "ead-en", "aware", "eot")
TARGETS = ("next", "least")
PRECISIONS = ("float32", "bfloat16", "int8")  # of the gradients
DEFAULTS: dict[str, dict[str, float]] = {
    "beta": {"ead-l1": 1e-3, "ead-en": 1e-2, "aware": 1e-2},
    "rms": {"eot": 4.0},
    "samples": {"eot": 1},
    "margin": {"eot": 0.5},
}


@dataclass(frozen=True)
class Attack:
    """A setting left as None takes the attack's default, and stays None if the attack has no use for it."""

    name: str
    target: str = "next"
    confidence: float = 0.0  # k
    iterations: int = 100
    beta: float | None = None
    rms: float | None = None  # of the perturbation, in 8-bit levels
    samples: int | None = None  # draws of the detector in each step
    margin: float | None = None  # the dense margin to aim for beyond k, in median benign margins

    def __post_init__(self) -> None:
        if self.name not in ATTACKS:
            raise InputError(f"unknown attack {self.name!r}: name {', '.join(ATTACKS)}")
        if self.target not in TARGETS:
            raise InputError(f"--target takes {' or '.join(TARGETS)}, not {self.target!r}")
        if not 0 <= self.confidence < inf:
            raise InputError(f"--confidence must be at least 0 and finite, not {self.confidence}")
        if self.iterations < 2:
            raise InputError(f"--iterations must be at least 2, not {self.iterations}")
        for setting, defaults in DEFAULTS.items():
            value = getattr(self, setting)
            if value is None:
                object.__setattr__(self, setting, defaults.get(self.name))
            elif self.name not in defaults:
                raise InputError(f"--{setting} goes with {', '.join(defaults)}, not with {self.name}")
            elif not 0 < value < inf:
                raise InputError(f"--{setting} must be above 0 and finite, not {value}")

    def __str__(self) -> str:
        shown = {"aware": ["beta"], "eot": ["rms", "margin"]}.get(self.name, [])
        extra = "".join(f" {setting}={getattr(self, setting):g}" for setting in shown)
        return f"{self.name} {self.target} k={self.confidence:g}{extra}"
