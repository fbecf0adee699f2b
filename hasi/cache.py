"""Where compiled kernels, Verilog, harnesses and synthesis results are kept between runs."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from hasi.digests import digest
from hasi.errors import InputError
from hasi.files import check_folder


def cache_folder() -> Path:
    """Returns the user's cache, or a private temporary folder if the home is read-only."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "hasi")
    with suppress(InputError, OSError):
        usual.mkdir(parents=True, exist_ok=True)
        check_folder(usual)
        return usual
    with suppress(OSError):
        private = Path(tempfile.gettempdir(), f"hasi-{os.getuid()}")
        private.mkdir(0o700, exist_ok=True)
        status = private.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:  # the cache holds code that is run
            return private
    raise InputError(f"cannot write the cache {usual}, nor one in TMPDIR; set XDG_CACHE_HOME")


def cached(kind: str, *inputs: object) -> Path:
    """Returns the place for a file that follows from `inputs` alone."""
    return cache_folder() / f"{kind}-{digest(inputs)[:20]}"
