"""What calibration adds to one range for each tensor. It is all whole numbers, so it is stored exactly."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

LEVELS_AN_OCTAVE = 8
MAX_LEVEL = 32 * LEVELS_AN_OCTAVE

ByChannel = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Refinement:
    """A byte of channel c stands for `(byte + centres[c]) * gain(levels[c])` steps of its tensor's scale."""

    unsigned_input: bool = False
    levels: ByChannel = field(default_factory=dict)  # by tensor
    centres: ByChannel = field(default_factory=dict)  # by tensor, for those that only a look-up table reads
    corrections: ByChannel = field(default_factory=dict)  # by layer, what is added to each integer bias
    rescaled: tuple[str, ...] = ()  # the tensors that some readers get through a copy with other gains

    def to_stored(self) -> dict[str, Any]:
        """Returns JSON in which each list is one line, held once for all the tensors that share it."""
        stored: dict[str, Any] = {"unsigned_input": self.unsigned_input, "rescaled": self.rescaled}
        for part in ("levels", "centres", "corrections"):
            sharing: dict[tuple[int, ...], list[str]] = {}
            for name, values in getattr(self, part).items():
                sharing.setdefault(values, []).append(name)
            stored[part] = [
                {"of": names, "values": " ".join(map(str, each))} for each, names in sharing.items()
            ]
        return stored

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Refinement":
        def read(part: str, low: int, high: int) -> ByChannel:
            found: dict[str, tuple[int, ...]] = {}
            for entry in stored[part]:
                values = tuple(map(int, entry["values"].split()))
                if not low <= min(values) <= max(values) <= high:
                    raise ValueError(f"its {part} must lie between {low} and {high}")
                found |= dict.fromkeys(entry["of"], values)
            return found

        return cls(
            bool(stored["unsigned_input"]),
            read("levels", 0, MAX_LEVEL),
            read("centres", -(2**20), 2**20),
            read("corrections", -(2**29), 2**29),
            tuple(map(str, stored["rescaled"])),
        )


PLAIN = Refinement()


def gain(levels: ArrayLike) -> NDArray[np.float64]:
    """Returns 1, 15/16, 14/16, ... for levels 0, 1, 2, ..., halving every octave. These are exact."""
    octaves, places = np.divmod(levels, LEVELS_AN_OCTAVE)
    return np.ldexp(1 - places / (2 * LEVELS_AN_OCTAVE), -octaves)


def level(gains: ArrayLike) -> NDArray[np.int64]:
    """Returns the highest level whose gain is at least this one."""
    found = np.searchsorted(-gain(np.arange(MAX_LEVEL + 1)), -np.asarray(gains), side="right") - 1
    return np.maximum(found, 0)
