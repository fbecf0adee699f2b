"""Finds a folder's images and their classes: flat, labels.csv, by class, and both GTSRB layouts."""

import os
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from hasi.data.images import MAX_IMAGES, SUFFIXES
from hasi.data.labels import read_image_labels
from hasi.errors import InputError

LABEL_TABLE = "labels.csv"
_NUMBER = re.compile("[0-9]{1,9}")
# What macOS, Windows, Linux and Synology leave in a folder. Some of it holds thumbnails or deleted images.
_STRAY = (".", "__MACOSX", "$RECYCLE.BIN", "System Volume Information", "lost+found", "@eaDir")


def list_folder(root: Path) -> dict[Path, int | None]:
    """Every image at any depth, in name order, with its class index where one is known."""
    files = sorted(islice(_walk(root), MAX_IMAGES + 1), key=lambda path: path.parts)
    if len(files) > MAX_IMAGES:
        raise InputError(f"{root}: a folder may hold at most {MAX_IMAGES:,} images")
    images = [path for path in files if path.name.lower() != LABEL_TABLE]
    if not images:
        raise InputError(f"{root} holds no images")
    labels = _from_folder_names(root, images) | _from_gtsrb_tests(images)
    if tables := [path for path in files if path.name.lower() == LABEL_TABLE]:
        labels |= _from_tables(tables, images)
    return {path: labels.get(path) for path in images}


def other_than_classes(root: Path, classes: int) -> list[Path]:
    """Its folders of images, if it has several, and no number, table or count makes them classes."""
    entries = {root / path.relative_to(root).parts[0] for path in list_folder(root)}
    folders = sorted(filter(Path.is_dir, entries))
    labelled = (
        any(_NUMBER.fullmatch(folder.name) for folder in folders)
        or any(path.name.lower() == LABEL_TABLE for path in root.iterdir())
        or len(folders + _empty_folders(root)) == classes
    )
    return [] if labelled or len(folders) < 2 else folders


def _walk(root: Path) -> Iterator[Path]:
    """The images and the label tables."""

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}")

    seen = set()
    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:  # links may form a loop
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(_STRAY))
        for path in (Path(folder, name) for name in names if not name.startswith(".")):
            if path.suffix.lower() in SUFFIXES or path.name.lower() == LABEL_TABLE:
                yield path


def _from_folder_names(root: Path, images: list[Path]) -> dict[Path, int]:
    """Numbered folders map by number. Others count in sorted order, as in torchvision's ImageFolder."""
    folders = sorted({path.parent for path in images} - {root})
    classes = {}
    for folder in folders:  # the outermost number counts: 14/2 is the second track of class 14
        if numbers := list(filter(_NUMBER.fullmatch, folder.relative_to(root).parts)):
            classes[folder] = int(numbers[0])
    if not classes and len(folders) > 1 and all(folder.parent == root for folder in folders):
        classes = {folder: index for index, folder in enumerate(sorted(folders + _empty_folders(root)))}
    return {path: classes[path.parent] for path in images if path.parent in classes}


def _empty_folders(root: Path) -> list[Path]:
    """Classes with no image here. Leaving one out would renumber all those after it."""
    folders = (path for path in root.iterdir() if path.is_dir() and not path.name.startswith(_STRAY))
    return [folder for folder in folders if all(path.name.startswith(_STRAY) for path in folder.iterdir())]


def _from_tables(tables: list[Path], images: list[Path]) -> dict[Path, int]:
    def spelling(path: Path) -> str:
        return unicodedata.normalize("NFC", str(path))  # macOS stores an accent apart from its letter

    known, labels = {spelling(path): path for path in images}, {}
    for table in tables:
        for name, index in read_image_labels(table).items():
            if (listed := spelling(table.parent / name)) not in known:
                raise InputError(f"{table} lists {name!r}, which is not an image in that folder")
            labels[known[listed]] = index
    return labels


def _from_gtsrb_tests(images: list[Path]) -> dict[Path, int]:
    """GTSRB's test sets are flat, and their tables lie beside or above them."""
    labels: dict[Path, int] = {}
    for folder in {path.parent for path in images}:
        real = folder.resolve()
        tables = [real.with_name("Test.csv")] if real.name == "Test" else []
        if real.parts[-2:] == ("Final_Test", "Images"):
            tables = [place / "GT-final_test.csv" for place in (real, *real.parents[:3])]
        if table := next(filter(Path.is_file, tables), None):
            labels |= {folder / Path(name).name: index for name, index in read_image_labels(table).items()}
    return labels
