"""Keeps two runs from filling one folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from hasi.errors import InputError
from hasi.files import explaining, make_folder

LOCK = ".lock"


@contextmanager
def holding(folder: Path, job: str) -> Iterator[None]:
    """Makes the folder, and holds it until the block or the process ends."""
    make_folder(folder)
    lock = FileLock(folder / LOCK)
    with explaining(f"cannot lock {folder}"):
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(f"another {job} is running in {folder}") from None
    try:
        yield
    finally:
        lock.release()
