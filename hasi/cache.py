"""Where compiled kernels, Verilog, harnesses and synthesis results are kept between runs."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from hasi.digests import digest
from hasi.errors import InputError
from hasi.files import check_folder


def cache_folder() -> Path:
    """Returns the user's cache, or a private temporary folder if the home is read-only."""
    if is_writable(usual := _usual_folder()):
        return usual
    with suppress(OSError):
        private = Path(tempfile.gettempdir(), f"hasi-{os.getuid()}")
        private.mkdir(0o700, exist_ok=True)
        status = private.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:  # the cache holds code that is run
            return private
    raise InputError(f"cannot write the cache {usual}, nor one in TMPDIR; set XDG_CACHE_HOME")


def is_writable(folder: Path) -> bool:
    """Makes the folder if need be, and says whether a file can be put in it."""
    with suppress(InputError, OSError):
        folder.mkdir(parents=True, exist_ok=True)
        check_folder(folder)
        return True
    return False


def _usual_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "hasi")


@contextmanager
def cache_for_tools() -> Iterator[None]:
    """Lends our temporary folder to a tool that a library starts, and that fails in a read-only home."""
    from unittest.mock import patch

    folder = cache_folder()
    with nullcontext() if folder == _usual_folder() else patch.dict(os.environ, XDG_CACHE_HOME=str(folder)):
        yield


def cached(kind: str, *inputs: object) -> Path:
    """Returns the place for a file that follows from `inputs` alone."""
    return cache_folder() / f"{kind}-{digest(inputs)[:20]}"
