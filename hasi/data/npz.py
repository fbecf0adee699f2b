"""An .npz of images and labels, read one image at a time."""

import os
import shutil
import tempfile
import weakref
import zipfile
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from hasi.data.images import MAX_IMAGES, MAX_PIXELS
from hasi.data.labels import Label, array_labels
from hasi.data.preprocess import Pixels
from hasi.errors import InputError
from hasi.files import explaining
from hasi.stored import DAMAGE

MAX_BYTES = 64 * 2**30  # of the images, unpacked
MAX_LABEL_BYTES = 2**30


@dataclass(frozen=True)
class _Header:
    shape: tuple[int, ...]
    column_major: bool
    dtype: np.dtype


class Unpacked:
    """Images in a temporary file, since a compressed array can be read only from its start."""

    def __init__(self, count: int, shape: tuple[int, ...]) -> None:
        self.count, self.shape = count, shape
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def read(self, index: int) -> Pixels:
        """Reads without seeking, because threads and forked workers all share the file's position."""
        size = prod(self.shape)
        return np.frombuffer(bytearray(os.pread(self.file.fileno(), size, index * size)), np.uint8).reshape(
            self.shape
        )


def read_npz(path: Path) -> tuple[Unpacked, list[Label] | None]:
    """Returns the images and their labels. Sizes are checked in the arrays' headers, before any is read."""
    try:
        with explaining(f"cannot read {path}"), zipfile.ZipFile(path) as archive:
            names = [name.removesuffix(".npy") for name in archive.namelist()]
            if "images" not in names:
                raise InputError(f"{path} has no array named 'images', only {names[:20]}")
            with archive.open(archive.namelist()[names.index("images")]) as member:
                images = _unpack(path, member)
            if "labels" not in names:
                return images, None
            with archive.open(archive.namelist()[names.index("labels")]) as member:
                return images, _labels(path, member, images.count)
    except DAMAGE as error:
        raise InputError(f"cannot read {path} as an .npz: {error}") from error


def _header(member: IO[bytes]) -> _Header:
    old = npy.read_magic(member) == (1, 0)
    return _Header(*(npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(member))


def _unpack(path: Path, member: IO[bytes]) -> Unpacked:
    header = _header(member)
    shape, size = header.shape, prod(header.shape)
    if len(shape) == 3 and shape[2] > 4:  # grey images without a channel axis, and not one colour image
        shape = (*shape, 1)
    if header.dtype != np.uint8 or len(shape) != 4 or shape[3] not in (1, 3) or min(shape) < 1:
        raise InputError(
            f"{path}: 'images' must be uint8, N x H x W x C with 1 or 3 channels, "
            f"not {header.dtype} of shape {header.shape}"
        )
    if shape[0] > MAX_IMAGES or shape[1] * shape[2] > MAX_PIXELS or size > MAX_BYTES:
        raise InputError(
            f"{path}: 'images' has shape {header.shape}, and the limits are {MAX_IMAGES:,} images, "
            f"{MAX_PIXELS:,} pixels in each and {MAX_BYTES >> 30} GiB in all"
        )
    if size > shutil.disk_usage(scratch := tempfile.gettempdir()).free:
        raise InputError(f"{path} unpacks to {size:,} bytes, more than {scratch} has free; set TMPDIR")
    images = Unpacked(shape[0], shape[1:])
    for start in range(0, size, step := size if header.column_major else 2**20):
        chunk = _exactly(member, min(step, size - start))
        if header.column_major:  # every image is spread over the whole array
            chunk = np.frombuffer(chunk, np.uint8).reshape(shape, order="F").tobytes()
        images.file.write(chunk)
    images.file.flush()
    return images


def _labels(path: Path, member: IO[bytes], count: int) -> list[Label]:
    header, labels = _header(member), np.empty(0)
    size = prod(header.shape) * header.dtype.itemsize
    if header.shape[:1] == (count,) and header.dtype.kind in "biufUS" and size <= MAX_LABEL_BYTES:
        values = np.frombuffer(_exactly(member, size), header.dtype)  # any other is refused unread
        labels = values.reshape(header.shape, order="F" if header.column_major else "C")
    return array_labels(labels, count, f"{path}: 'labels'")


def _exactly(member: IO[bytes], size: int) -> bytes:
    if len(data := member.read(size)) < size:
        raise EOFError("an array ends early")
    return data
