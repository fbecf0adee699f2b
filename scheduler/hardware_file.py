"""Hardware descriptions from text: a preset's name, a TOML file, or single settings."""

import difflib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from hasi.errors import InputError
from hasi.files import read_text
from hasi.stored import Format
from scheduler.hardware import MUX_PATTERNS, PRESETS, Hardware

FORMAT = Format("hasi-hardware", "hardware file")
KEYS = tuple(field.name for field in fields(Hardware))


def load_hardware(source: str | Path) -> Hardware:
    """Returns a preset, or reads a TOML file of `Hardware` fields over the preset that its `base` names."""
    if isinstance(source, str) and source in PRESETS:
        return PRESETS[source]
    path = Path(source)
    if not os.path.isfile(path):
        raise InputError(f"hardware {str(source)!r} is neither a file nor a preset ({', '.join(PRESETS)})")
    if not (text := read_text(path)).strip():
        raise InputError(f"the hardware file {path} is empty")
    try:
        stored = _toml(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    with FORMAT.reading(path):
        return hardware_from({"name": path.stem} | stored)


def hardware_from(stored: Mapping[str, Any]) -> Hardware:
    """Reads a file's keys. People write these files, so one need not name its format, or version 1."""
    settings = FORMAT.upgrade({"format": FORMAT.name, "version": 1, **stored})
    return _from_settings({key: value for key, value in settings.items() if key not in FORMAT.header})


def _from_settings(settings: dict[str, Any]) -> Hardware:
    check_keys(settings, ("version", "base", *KEYS))
    base = str(settings.pop("base", Hardware.name))
    if base not in PRESETS:
        raise InputError(f"base {base!r} is not a preset ({', '.join(PRESETS)})")
    return configure(PRESETS[base], settings)


def configure(base: Hardware, settings: Mapping[str, Any]) -> Hardware:
    """Returns `base` with some fields changed. `mux` may be the name of a pattern, or a list of pairs."""
    check_keys(settings, KEYS)
    values = dict(settings)
    match values.get("mux"):
        case str(pattern) if pattern in MUX_PATTERNS:
            values["mux"] = MUX_PATTERNS[pattern]
        case [*options]:
            values["mux"] = tuple(tuple(o) if isinstance(o, list) else o for o in options)
    return replace(base, **values)


def parse_value(text: str) -> Any:
    """Parses a setting as a command line gives it: a TOML value, or text that needs no quotes."""
    try:
        return _toml(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text


def _toml(text: str) -> dict[str, Any]:
    import tomllib  # late: PYNQ's Python 3.10 has none, and a board only reads bundles

    return tomllib.loads(text)


def check_keys(keys: Iterable[str], known: Sequence[str]) -> None:
    for key in keys:
        if key not in known:
            close = difflib.get_close_matches(key.lower(), known, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(known)}"
            raise InputError(f"unknown key {key!r}; {hint}")
