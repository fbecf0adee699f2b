"""Notices a user's own module that has taken the place of one of this project's packages."""

from importlib.util import find_spec
from pathlib import Path

from hasi.errors import InputError

PACKAGES = ("hw", "scheduler", "sim")  # ordinary words, which a training script may well use too


def check_packages() -> None:
    """Looks without importing, since that would run the user's code."""
    for name in PACKAGES:
        spec, own = find_spec(name), Path(__file__).parents[1] / name / "__init__.py"
        if spec and spec.origin and Path(spec.origin).resolve() != own.resolve():
            raise InputError(
                f"{spec.origin} hides HASI's own package {name!r}. Rename it, or keep its folder off "
                "Python's path: the 'hasi' command and 'python -P' leave out the working folder"
            )
