"""Finds a folder's images and their labels: from tables and lists, by class folder, or as GTSRB has them."""

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from hasi.data.images import MAX_IMAGES, SUFFIXES
from hasi.data.labels import NUMBER, ClassName, Label, by_name, read_image_labels, read_listed_labels
from hasi.errors import InputError

_SPLIT = "train|training|val|valid|validation|dev|test|testing"
_TABLE = "labels.csv"
_LIST = re.compile(
    rf"({_SPLIT}|labels)(_(list|map|labels|annotations))?\.(txt|csv)|_classes\.csv", re.IGNORECASE
)
_NO_CLASS = re.compile(f"{_SPLIT}|images|{NUMBER.pattern}", re.IGNORECASE)  # folders that name no class
# What macOS, Windows, Linux and Synology leave in a folder. Some of it holds thumbnails or deleted images.
_STRAY = (".", "__MACOSX", "$RECYCLE.BIN", "System Volume Information", "lost+found", "@eaDir")


def list_folder(root: Path) -> dict[Path, Label | None]:
    """Returns every image at any depth, in name order, with its label where one is known."""
    files = sorted(islice(_walk(root), MAX_IMAGES + 1), key=lambda path: path.parts)
    if len(files) > MAX_IMAGES:
        raise InputError(f"{root}: a folder may hold at most {MAX_IMAGES:,} images")
    images = [path for path in files if path.suffix.lower() in SUFFIXES]
    if not images:
        raise InputError(f"{root} holds no images")
    tables = [path for path in files if path.suffix.lower() not in SUFFIXES]
    if _LIST.fullmatch((beside := root.parent / f"{root.name}.txt").name) and beside.is_file():
        tables.append(beside)
    listed, problem = _from_tables(tables, images)
    labels = _from_folder_names(root, images) | _from_gtsrb_tests(images) | listed
    if problem and not labels:
        return dict.fromkeys(images, ClassName("", (), 0, problem=problem))
    return {path: labels.get(path) for path in images}


def has_label_table(folder: Path) -> bool:
    """Says whether a table in it labels any image below it. A file of that name may hold other things."""
    if not (tables := [path for path in folder.iterdir() if _is_table(path.name)]):
        return False
    return bool(_from_tables(tables, [path for path in _walk(folder) if path.suffix.lower() in SUFFIXES])[0])


def subfolders(root: Path) -> list[Path]:
    return sorted(path for path in root.iterdir() if path.is_dir() and not path.name.startswith(_STRAY))


def holds_images(folder: Path) -> bool:
    return any(path.suffix.lower() in SUFFIXES for path in _walk(folder))


def _is_table(name: str) -> bool:
    return name.lower() == _TABLE or bool(_LIST.fullmatch(name))


def _walk(root: Path) -> Iterator[Path]:
    """Yields the images and the label tables."""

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
            if path.suffix.lower() in SUFFIXES or _is_table(path.name):
                yield path


def _from_folder_names(root: Path, images: list[Path]) -> dict[Path, Label]:
    """Finds the class folder above each image. An empty one counts, or those after it would be renumbered."""
    folders = {path.parent for path in images} - {root}
    numbered, named = (_by_home(find(root, folders)) for find in (_numbered_homes, _named_homes))
    names = {folder: replace(name, rival=named.get(folder)) for folder, name in numbered.items()} or named
    return {path: names[path.parent] for path in images if path.parent in names}


def _by_home(homes: dict[Path, Path]) -> dict[Path, ClassName]:
    empty = {
        sibling.name
        for parent in {home.parent for home in homes.values()}
        for sibling in subfolders(parent)
        if all(path.name.startswith(_STRAY) for path in sibling.iterdir())
    }
    names = by_name({home.name for home in homes.values()} | empty)
    return {folder: names[home.name] for folder, home in homes.items()}


def _numbered_homes(root: Path, folders: set[Path]) -> dict[Path, Path]:
    """Finds each folder's outermost numbered folder: 14/2 is the second track of class 14."""
    homes = {}
    for folder in folders:
        if numbered := [step for step in _steps(root, folder) if NUMBER.fullmatch(step.name)]:
            homes[folder] = numbered[0]
    return homes


def _named_homes(root: Path, folders: set[Path]) -> dict[Path, Path]:
    """Looks through splits and wrappers.

    All that may lie inside a class is one folder that every class has.
    """
    paths = {
        folder: [s for s in _steps(root, folder) if not _NO_CLASS.fullmatch(s.name)] for folder in folders
    }
    paths = {folder: steps for folder, steps in paths.items() if steps}
    while len({steps[0].name for steps in paths.values()}) == 1:
        paths = {folder: steps[1:] for folder, steps in paths.items() if steps[1:]}
    if len({tuple(step.name for step in steps[1:]) for steps in paths.values()}) != 1:
        return {}
    return {folder: steps[0] for folder, steps in paths.items()}


def _steps(root: Path, folder: Path) -> list[Path]:
    """Returns each folder on the way down from `root`."""
    parts = folder.relative_to(root).parts
    return [root.joinpath(*parts[: depth + 1]) for depth in range(len(parts))]


def _from_tables(tables: list[Path], images: list[Path]) -> tuple[dict[Path, Label], str]:
    """Returns the labels in tables and lists, and why a list gave none.

    `labels.csv` must fit its folder. A list often covers a whole data set, of which a folder holds a part.
    """

    def spelling(path: Path) -> str:
        return unicodedata.normalize("NFC", str(path))  # macOS stores an accent apart from its letter

    known = {spelling(path): path for path in images} if tables else {}
    labels, problem = dict[Path, Label](), ""
    for table in tables:
        is_list, before = table.name.lower() != _TABLE, len(labels)
        try:
            rows = (read_listed_labels if table.suffix.lower() == ".txt" else read_image_labels)(table)
        except InputError as error:
            if not is_list:
                raise
            rows, problem = {}, error.message
        starts = [table.parent / inner for inner in (("", table.stem, "images") if is_list else ("",))]
        for name, label in rows.items():
            if found := next(filter(None, (known.get(spelling(start / name)) for start in starts)), None):
                labels[found] = label
            elif not is_list:
                raise InputError(f"{table} lists {name!r}, which is not an image in that folder")
        if rows and len(labels) == before:
            problem = f"{table} lists {next(iter(rows))!r} and others, of which none is an image there"
    return labels, problem


def _from_gtsrb_tests(images: list[Path]) -> dict[Path, Label]:
    """GTSRB's test sets are flat, and their tables lie beside or above them."""
    labels: dict[Path, Label] = {}
    for folder in {path.parent for path in images}:
        real = folder.resolve()
        tables = [real.with_name("Test.csv")] if real.name == "Test" else []
        if real.parts[-2:] == ("Final_Test", "Images"):
            tables = [place / "GT-final_test.csv" for place in (real, *real.parents[:3])]
        if table := next(filter(Path.is_file, tables), None):
            labels |= {folder / Path(name).name: index for name, index in read_image_labels(table).items()}
    return labels
