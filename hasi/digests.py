"""Digests of values and of code, which tell whether a stored result still applies."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

_ROOT = Path(__file__).parents[1]
_PACKAGE = rb"(?:hasi|hw|scheduler|sim)\b[\w.]*"
_IMPORT = re.compile(rb"^ *(?:from (%b) import (\([^)]*\)|.*)|import (%b))" % (_PACKAGE, _PACKAGE), re.M)


def digest(*values: Any) -> str:
    """Returns the SHA-256 of dataclasses, sequences, arrays and plain values. Every process agrees on it."""
    result = hashlib.sha256()
    for piece in _pieces(values):
        result.update(piece)
    return result.hexdigest()


def _pieces(value: Any) -> Iterator[Any]:
    if isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode()
        yield np.ascontiguousarray(value).data
    elif is_dataclass(value):
        yield from _pieces([type(value).__name__, *(getattr(value, each.name) for each in fields(value))])
    elif isinstance(value, tuple | list):
        yield f"[{len(value)}".encode()
        for item in value:
            yield from _pieces(item)
    else:
        yield f"{value!a},".encode()


def pixels_digest(pixels: np.ndarray) -> str:
    """Returns a short name for an image, which is the same wherever the image is stored."""
    return hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()[:16]


@cache
def code_digest(module: str) -> str:
    """Returns a digest of a module of this project, and of all that it imports from it, however late."""
    found, pending = dict[str, str](), [module]
    while pending:
        if (name := pending.pop()) not in found:
            found[name], imported = _read(name)
            pending += imported
    return digest(sorted(found.items()))


@cache
def _read(module: str) -> tuple[str, list[str]]:
    """Returns the digest of a module's own text, and the modules that it imports."""
    if not (path := _file(module)):
        return "", []
    text, imported = path.read_bytes(), []
    for package, names, whole in _IMPORT.findall(text):
        imported += [whole.decode()] if whole else []
        for name in re.findall(rb"\w+", re.sub(rb" as \w+|#.*", b"", names)):
            inner = f"{package.decode()}.{name.decode()}"
            imported.append(inner if _file(inner) else package.decode())
    return hashlib.sha256(text).hexdigest(), imported


@cache
def _file(module: str) -> Path | None:
    stem = _ROOT.joinpath(*module.split("."))
    return next((path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()), None)
