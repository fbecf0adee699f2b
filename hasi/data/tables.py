"""CSV files, however an editor or a spreadsheet saved them."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from hasi.errors import InputError
from hasi.files import read_text

DELIMITERS = ",;\t"
HEADER_SEARCH_ROWS = 20

Row = tuple[int, list[str]]  # its line number, and its cells


def csv_rows(path: Path, text: str, delimiter: str) -> Iterator[Row]:
    """Yields each row that is not empty, with its cells trimmed."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from error


def read_table(path: Path, *wanted: Collection[str]) -> tuple[list[str], list[int], list[Row]] | None:
    """Finds the first row with a title from each of `wanted`, or returns None.

    Returns that header, the places of those titles in it, and the rows below it, each at least as wide.
    """
    text = read_text(path)
    for delimiter in DELIMITERS:
        rows = csv_rows(path, text, delimiter)
        for _, (_, header) in zip(range(HEADER_SEARCH_ROWS), rows, strict=False):
            titles = [re.sub(r"[\s_#-]", "", cell).lower() for cell in header]
            places = [next((titles.index(n) for n in names if n in titles), -1) for names in wanted]
            if min(places) >= 0:
                body = (each for each in rows if each[1] != header and not each[1][0].startswith("#"))
                return header, places, [(line, row + [""] * (len(header) - len(row))) for line, row in body]
    return None


def read_columns(path: Path, *wanted: Collection[str]) -> list[Row] | None:
    """Returns only the wanted cells of each row that `read_table` finds."""
    if not (table := read_table(path, *wanted)):
        return None
    _, places, rows = table
    return [(line, [row[place] for place in places]) for line, row in rows]
