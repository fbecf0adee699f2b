"""Standard output and error that a reader may close early, as `head` does."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from hasi.errors import InputError


class _Tolerant:
    """Discards what nobody reads any more, so that the command still writes its files."""

    def __init__(self, stream: TextIO | None, holds_results: bool) -> None:
        self._stream, self._holds_results = stream or io.StringIO(), holds_results
        if isinstance(stream, io.TextIOWrapper):  # a name may not fit the terminal's encoding
            stream.reconfigure(errors="backslashreplace")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError as error:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if self._holds_results and not isinstance(error, BrokenPipeError):
                raise InputError(f"cannot write to standard output: {error.strerror}") from error
        return len(text)


@contextmanager
def tolerant_streams() -> Iterator[None]:
    out: Any = _Tolerant(sys.stdout, holds_results=True)
    err: Any = _Tolerant(sys.stderr, holds_results=False)
    with redirect_stdout(out), redirect_stderr(err):
        yield
