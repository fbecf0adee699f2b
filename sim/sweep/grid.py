"""The designs of a sweep: every combination of the values that are varied."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise, product
from math import prod
from typing import Any

import numpy as np

from hasi.errors import InputError
from scheduler import hardware_file
from scheduler.hardware import Hardware
from scheduler.runtime.grouping import Grouping
from scheduler.runtime.noise import check_rate

MAX_POINTS = 100_000
PASS_KEYS = ("sparsity", "grouping", "host_masks")


@dataclass(frozen=True, eq=False)
class Design:
    settings: dict[str, str]  # what was varied, as text
    hardware: Hardware | None
    fault: str  # why there is no such hardware
    rate: float | None  # None for a dense pass
    grouping: Grouping
    host_masks: bool


@dataclass(frozen=True, eq=False)
class Grid:
    """The designs of a sweep. Point `n` is repeat `n % repeats` of design `n // repeats`."""

    base: Hardware
    axes: dict[str, list[str]]  # each varied key's values, as text
    designs: tuple[Design, ...]
    repeats: int

    @property
    def rows(self) -> tuple[int, ...]:
        """The heights of array that the masks must suit."""
        return tuple(sorted({design.hardware.rows for design in self.designs if design.hardware}))


def parse_axes(options: Iterable[str]) -> dict[str, list[Any]]:
    """Parses `KEY=V1,V2,...`. A comma inside brackets belongs to its value."""
    axes: dict[str, list[Any]] = {}
    for option in options:
        key, _, text = (part.strip() for part in option.partition("="))
        depths = accumulate((char == "[") - (char == "]") for char in text)
        commas = [place for place, depth in enumerate(depths) if text[place] == "," and not depth]
        values = [text[start + 1 : end].strip() for start, end in pairwise([-1, *commas, len(text)])]
        if not key or not all(values):
            raise InputError(f"--vary takes KEY=V1,V2,... with no part left empty, not {option!r}")
        if key in axes:
            raise InputError(f"{key!r} is varied twice; give all of its values at once")
        axes[key] = [hardware_file.parse_value(v.lower() if key in PASS_KEYS else v) for v in values]
    return axes


def make_grid(
    vary: Mapping[str, Collection[Any]],
    hardware: Hardware | None = None,
    *,
    sparsity: str | float = 0.5,
    grouping: Grouping = True,
    host_masks: bool = False,
    repeats: int = 1,
) -> Grid:
    """Lists a sweep's designs. `vary` overrides the other arguments. Its last key changes fastest."""
    _check_size(vary, repeats)
    base = hardware or Hardware()
    given = {"sparsity": sparsity, "grouping": grouping, "host_masks": host_masks}
    fixed = {key: _checked(key, value) for key, value in given.items()}
    axes = {key: _axis(key, values) for key, values in vary.items()}
    designs = []
    for texts in product(*axes.values()):
        settings = dict(zip(axes, texts, strict=True))
        values = fixed | {key: axes[key][text] for key, text in settings.items()}
        rate, grouping, host_masks = map(values.pop, PASS_KEYS)
        try:
            changed, fault = hardware_file.configure(base, values), ""
        except InputError as error:
            changed, fault = None, re.sub(r"^impossible hardware .*?: ", "", str(error))
        designs.append(Design(settings, changed, fault, rate, grouping, host_masks))
    if not any(design.hardware for design in designs):
        raise InputError(f"no design of the sweep is possible. In the first, {designs[0].fault}")
    return Grid(base, {key: list(axis) for key, axis in axes.items()}, tuple(designs), repeats)


def _check_size(vary: Mapping[str, Collection[Any]], repeats: int) -> None:
    if not vary:
        raise InputError("a sweep needs something to vary")
    hardware_file.check_keys(vary, (*hardware_file.KEYS, *PASS_KEYS))
    for key, values in vary.items():
        if isinstance(values, str) or not isinstance(values, Collection) or not len(values):
            raise InputError(f"{key} needs a list of values, not {values!r}")
    if not isinstance(repeats, int) or repeats < 1:
        raise InputError(f"repeats must be a whole number from 1 up, not {repeats!r}")
    if (points := repeats * prod(map(len, vary.values()))) > MAX_POINTS:
        raise InputError(f"this sweep has {points:,} points, and the limit is {MAX_POINTS:,}")


def _axis(key: str, values: Collection[Any]) -> dict[str, Any]:
    """Returns the values by their text. A set is sorted, since a sweep must resume in the same order."""
    plain = [_checked(key, v.tolist() if isinstance(v, np.generic | np.ndarray) else v) for v in values]
    texts = [sparsity_text(value) if key == "sparsity" else _text(value) for value in plain]
    counts, pairs = Counter(texts), []
    for place, (text, value) in enumerate(zip(texts, plain, strict=True), 1):
        if counts[text] > 1 and not callable(value):
            raise InputError(f"{key} has the value {text!r} twice")
        pairs.append((text if counts[text] == 1 else f"{text} {place}", value))  # functions may share a name
    return dict(sorted(pairs) if isinstance(values, set | frozenset) else pairs)


def _checked(key: str, value: Any) -> Any:
    """Checks one value of a key.

    A hardware field's value is judged later, together with the design's others.
    """
    if key == "sparsity":
        try:
            return None if value == "dense" else check_rate(float(str(value)))
        except ValueError as error:
            raise InputError(f"a sweep's sparsity is dense or a rate such as 0.5, not {value!r}") from error
    if key in PASS_KEYS and not (isinstance(value, bool) or (key == "grouping" and callable(value))):
        raise InputError(f"{key} is true or false, not {value!r}")
    return value


def sparsity_text(rate: float | None) -> str:
    return "dense" if rate is None else str(rate)


def _text(value: Any) -> str:
    if callable(value):
        function = getattr(value, "func", value)  # a functools.partial has no name of its own
        return getattr(function, "__name__", type(function).__name__)
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)
