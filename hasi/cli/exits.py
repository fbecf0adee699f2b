"""Turns each way of failing into a message and an exit code. Only a finding exits with 1."""

import functools
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from hasi.errors import AcceleratorError, InputError, UntrustedError
from hasi.report.text import printable

FINDING, BAD_INPUT, INCONCLUSIVE, INTERNAL_ERROR, INTERRUPTED = 1, 2, 3, 4, 130


@contextmanager
def exit_codes() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except InputError as error:
        _fail(error.message, INCONCLUSIVE if isinstance(error, UntrustedError) else BAD_INPUT)
    except AcceleratorError as error:
        _fail(str(error), INTERNAL_ERROR)
    except MemoryError:
        _fail("there is not enough memory for this input with these options", BAD_INPUT)
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            _fail(f"cannot use {error.filename}: {error.strerror}", BAD_INPUT)
        traceback.print_exc()
        sys.exit(INTERNAL_ERROR)


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Handles a command's failures before Typer does, which exits with 1 on an EOFError."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        with exit_codes():
            command(**arguments)

    return run


def _fail(message: str, code: int) -> NoReturn:
    print(printable(f"error: {message}"), file=sys.stderr)
    sys.exit(code)
