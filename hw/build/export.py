"""Writes the folder that Vivado builds, and replaces only what an earlier export left there."""

import hashlib
from pathlib import Path

from hasi.errors import InputError
from hasi.files import check_folder, explaining, read_text, write_folder
from hw.build import templates, verilog
from scheduler.hardware import Hardware

SOURCE = f"{verilog.TOP}.v"
CHECKSUMS = "hasi-verilog.sha256"  # as `sha256sum` writes them


def export(hardware: Hardware, folder: Path) -> tuple[str, ...]:
    """Returns the names of the files in `folder`."""
    check_folder(folder)
    with explaining(f"cannot read {folder}"):
        _refuse_foreign_files(folder)
    texts = {SOURCE: verilog.accelerator(hardware), **templates.render(hardware)}
    texts[CHECKSUMS] = "".join(f"{_checksum(name, text.encode())}\n" for name, text in texts.items())
    write_folder(folder, texts)
    return tuple(texts)


def _refuse_foreign_files(folder: Path) -> None:
    exported = read_text(folder / CHECKSUMS).splitlines() if (folder / CHECKSUMS).exists() else []
    for name in (SOURCE, *templates.FILES):
        path = folder / name
        if path.exists() and not (path.is_file() and _checksum(name, path.read_bytes()) in exported):
            raise InputError(f"{path} was edited, or is not from an export; move it or choose another folder")


def _checksum(name: str, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()}  {name}"
