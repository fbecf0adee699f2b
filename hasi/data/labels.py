"""Tables that give images their class indices, and class indices their names."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hasi.data.tables import read_columns, read_table
from hasi.errors import InputError
from hasi.files import read_text

FILE_COLUMNS = ("file", "filename", "path", "filepath", "image", "imagename", "imagepath")
CLASS_COLUMNS = ("label", "classid", "labelid", "classindex", "class", "labels", "category")
INDEX_COLUMNS = ("index", "id")  # number the classes in a table of names, but the rows in a table of images
NAME_COLUMNS = ("name", "signname", "classname", "labelname")
NUMBER = re.compile("[0-9]{1,9}")
WORDNET_ID = re.compile("n[0-9]{8}")
_ZERO_OR_ONE = re.compile(r"[01](\.0*)?([eE]\+?0+)?")
_LISTED = re.compile(r"(.+?\.[A-Za-z0-9]{3,4})[\s,;]+(\S.*)")  # a file, then its label


@dataclass(frozen=True, eq=False)
class ClassName:
    """A class that a folder or a table names. Only a model can say for sure which of its outputs that is."""

    name: str
    among: tuple[str, ...]  # all classes of that folder or table, sorted as in torchvision's ImageFolder
    index: int  # going by the data alone: its number, or else its place among the others
    rival: "ClassName | None" = None  # a named folder above or below a numbered one, which may be the class
    problem: str = ""  # why a table gave no label. That stops only a job that needs one

    @property
    def is_number(self) -> bool:
        return bool(NUMBER.fullmatch(self.name))


Label = int | ClassName


def by_name(names: Iterable[str], *, ordered: bool = False) -> dict[str, ClassName]:
    among = tuple(names) if ordered else tuple(sorted(set(names)))
    return {
        name: ClassName(name, among, int(name) if NUMBER.fullmatch(name) else place)
        for place, name in enumerate(among)
    }


def _class_index(path: Path, line: int, cell: str) -> int:
    """Reads 4, 4.0 or 4e+00, as spreadsheets and NumPy write it. 1.000 is refused: it may be a thousand."""
    plain = re.fullmatch(r"\+?[0-9]{1,9}([.,]0{1,2})?|[0-9](\.[0-9]+)?[eE]\+?0?[0-8]", cell)
    if not (plain and (value := float(cell.replace(",", "."))).is_integer()):
        raise InputError(f"{path}, line {line}: {cell!r} is not a class index (0, 1, 2, ...)")
    return int(value)


def array_labels(labels: NDArray, count: int, source: str = "labels") -> list[Label]:
    """Reads an array with a row for each of `count` images: a class index, a name or a one-hot vector."""
    if labels.ndim == 2 and labels.shape[0] == count and labels.shape[1] > 1 and labels.dtype.kind in "biuf":
        if not (np.isin(labels, (0, 1)).all() and (np.count_nonzero(labels, axis=1) == 1).all()):
            raise InputError(f"{source} has {labels.shape[1]} columns, but its rows are not all one-hot")
        return labels.argmax(1).tolist()
    if labels.shape in ((count,), (count, 1)):
        if labels.dtype.kind in "US":
            names = np.char.decode(labels, "utf-8") if labels.dtype.kind == "S" else labels
            named = by_name(names.ravel().tolist())
            return [named[name] for name in names.ravel().tolist()]
        if labels.dtype.kind in "biuf":
            values = labels.ravel().astype(float)
            if np.all((values >= 0) & (values < 2**31) & (values == values.round())):
                return [int(value) for value in values]
    raise InputError(
        f"{source} must hold one class index (0, 1, 2, ...), name or one-hot row for each of {count} images"
    )


def read_image_labels(path: Path) -> dict[str, Label]:
    """Reads a CSV table. Returns each label by file name, as the table spells it but with forward slashes."""
    if rows := read_columns(path, FILE_COLUMNS, CLASS_COLUMNS) or read_columns(
        path, FILE_COLUMNS, NAME_COLUMNS
    ):
        return _by_file(path, rows)
    if (table := read_table(path, FILE_COLUMNS)) and (labels := _one_hot(path, *table)) is not None:
        return labels
    raise InputError(f"{path} needs a header row that names a 'file' and a 'label' column, and rows below it")


def read_listed_labels(path: Path) -> dict[str, Label]:
    """Reads a list such as Caffe's val.txt, with a file and its label on each line. Other text gives none."""
    lines = [(number, line.strip()) for number, line in enumerate(read_text(path).split("\n"), 1)]
    found = [(number, _LISTED.fullmatch(line)) for number, line in lines if line and not line.startswith("#")]
    # Tiny ImageNet's has a box after each label.
    return _by_file(path, [(number, [each[1], each[2].split("\t")[0]]) for number, each in found if each])


def _by_file(path: Path, rows: list[tuple[int, list[str]]]) -> dict[str, Label]:
    """Reads the cells as names, unless any looks like a number: a slip must not become a class."""
    cells = [cell for _, (_, cell) in rows]
    named = (
        {}
        if any(re.fullmatch(r"[-+0-9.,eE]*[0-9]", cell) for cell in cells)
        else by_name(filter(None, cells))
    )
    labels: dict[str, Label] = {}
    for line, (file, cell) in rows:
        label = named.get(cell) or _class_index(path, line, cell)
        if not file:
            raise InputError(f"{path}, line {line}: the file name is missing")
        if labels.setdefault(file.replace("\\", "/"), label) != label:
            raise InputError(f"{path}, line {line}: {file!r} already has another label")
    return labels


def _one_hot(
    path: Path, header: list[str], places: list[int], rows: list[tuple[int, list[str]]]
) -> dict[str, Label] | None:
    """Reads a table with a column of 0 and 1 for each class, or returns None if it is not one."""
    columns = [i for i in range(len(header)) if all(_ZERO_OR_ONE.fullmatch(row[i]) for _, row in rows)]
    if len(columns) < 2 or not rows:
        return None
    named, labels = by_name((header[i] for i in columns), ordered=True), dict[str, Label]()
    for line, row in rows:
        if len(marked := [header[i] for i in columns if float(row[i])]) != 1:
            raise InputError(f"{path}, line {line}: {len(marked)} classes are marked, where one must be")
        labels[row[places[0]].replace("\\", "/")] = named[marked[0]]
    return labels


def read_class_names(path: Path, classes: int, offset: int = 0) -> tuple[str, ...]:
    """Reads a .csv with an index and a name column, or any other file with one name on each line.

    The names may leave out the first `offset` classes, which the data never has.
    """
    if path.suffix.lower() == ".csv":
        rows = read_columns(path, CLASS_COLUMNS + INDEX_COLUMNS, NAME_COLUMNS)
        if rows is None:
            raise InputError(f"{path} needs a header row that names an 'index' and a 'name' column")
        named = sorted((_class_index(path, line, index), name) for line, (index, name) in rows)
    else:
        named = list(enumerate(filter(None, map(str.strip, read_text(path).split("\n")))))
    if 0 < offset == classes - len(named):
        named = [(index, f"class {index}") for index in range(offset)] + [(i + offset, n) for i, n in named]
    if len(named) != classes:
        hint = "; if its first is a background class, try --label-offset 1" * (len(named) + 1 == classes)
        raise InputError(f"{path} names {len(named)} classes, but the model has {classes}{hint}")
    if missing := set(range(classes)) - {index for index, name in named if name}:
        raise InputError(f"{path} has no name for class {min(missing)}")
    return tuple(name for _, name in named)
