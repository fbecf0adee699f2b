"""Reading text files, and writing files and folders whole or not at all."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hasi.errors import InputError

MAX_TEXT_BYTES = 256 * 2**20

Content = bytes | str


@contextmanager
def explaining(failure: str) -> Iterator[None]:
    """Turns the operating system's refusal into a message for the user."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{failure}: {error.strerror or error}") from error


def read_text(path: Path) -> str:
    with explaining(f"cannot read {path}"):
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path}: a text file may hold at most {MAX_TEXT_BYTES >> 20} MiB")
        try:
            return path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def check_writable(path: Path, *inputs: str | Path) -> None:
    """Refuses a destination before a long job rather than after it. It may not be one of `inputs`."""
    with explaining(f"cannot write {path}"):
        _check_replaceable(path)
        if path.is_file() and any(os.path.exists(source) and path.samefile(source) for source in inputs):
            raise InputError(f"cannot write {path}: the command also reads it")
        if not _is_stream(path):
            _probe(_real(path).parent)


def check_folder(folder: Path) -> None:
    """Refuses a folder that cannot be written or made. It does not make it yet."""
    with explaining(f"cannot make the folder {folder}"):
        _probe(next(place for place in (_real(folder), *_real(folder).parents) if place.exists()))


def make_folder(folder: Path) -> None:
    """Makes the folder of a job that fills it as it goes, and can be resumed."""
    check_folder(folder)
    with explaining(f"cannot make the folder {folder}"):
        _real(folder).mkdir(parents=True, exist_ok=True)


def write_whole(path: Path, content: Content) -> None:
    """Writes a file atomically. After a failure or an interruption, `path` holds what it held before."""
    with explaining(f"cannot write {path}"):
        if _is_stream(path):
            path.write_bytes(_encoded(content))
        else:
            _replace({path: content})


def write_folder(folder: Path, contents: Mapping[str, Content]) -> None:
    """Writes several files together.

    A new folder appears complete. In an old one, no file is replaced until all have been written.
    """
    check_folder(folder)
    with explaining(f"cannot write in {folder}"):
        if folder.exists():
            _replace({folder / name: content for name, content in contents.items()})
            return
        draft = _draft_in(_real(folder).parent)
        draft.mkdir(parents=True)
        try:
            for name, content in contents.items():
                _store(draft / name, content)
            draft.rename(_real(folder))
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def to_json(data: Any) -> str:
    """Returns strict JSON. NumPy arrays and scalars become lists and numbers."""
    return json.dumps(data, indent=2, allow_nan=False, default=lambda value: value.tolist()) + "\n"


def _replace(contents: Mapping[Path, Content]) -> None:
    drafts = {path: _draft_in(_real(path).parent) for path in contents}
    for path in contents:
        _check_replaceable(path)
    try:
        for path, draft in drafts.items():
            _store(draft, contents[path])
            if path.exists():
                shutil.copymode(path, draft)
        for path, draft in drafts.items():
            draft.replace(_real(path))
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def _check_replaceable(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and not os.access(path, os.W_OK):  # a rename would not respect that
        raise InputError(f"cannot write {path}: it is read-only")


def _store(path: Path, content: Content) -> None:
    with path.open("xb") as file:
        file.write(_encoded(content))
        file.flush()
        os.fsync(file.fileno())  # or a power cut could keep the rename and lose the bytes


def _probe(folder: Path) -> None:
    draft = _draft_in(folder)
    draft.touch(exist_ok=False)
    draft.unlink()


def _is_stream(path: Path) -> bool:
    """Says whether it is a pipe or a device, which must not be replaced."""
    return path.exists() and not (path.is_file() or path.is_dir())


def _real(path: Path) -> Path:
    """Links are written through. `Path.resolve` would raise RuntimeError on a loop of them."""
    return Path(os.path.realpath(path))


def _draft_in(folder: Path) -> Path:
    return folder / f".{secrets.token_hex(8)}.part"


def _encoded(content: Content) -> bytes:
    """Encodes text as UTF-8. A name that came from a file's name may hold bytes that are not UTF-8."""
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content
