"""Reads SCALE-Sim's topology files: convolutions, or GEMMs as M, N and K."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from hasi.data.tables import DELIMITERS, HEADER_SEARCH_ROWS, csv_rows
from hasi.errors import InputError
from hasi.files import read_text
from hasi.model.topology import Row, Sizes, Topology

MAX_ROWS = 10_000
CONV = ("IFMAP height", "IFMAP width", "Filter height", "Filter width", "Channels", "Num filter", "Strides")
GEMM = ("M", "N", "K")
# Columns that SCALE-Sim's format lacks. Ignoring any other value in them would simulate the wrong layer.
NEUTRAL = {
    r"batch.*|bs|images": 1,
    r"(num|n)?groups?|cardinality|g": 1,
    r"dilat.*|rate|atrous.*": 1,
    r".*pad.*|p": 0,
}
# Columns that only describe a layer, such as SCALE-Sim's e2 for output pixels. Any other that holds something
# might change it, so it is refused.
REMARKS = (
    r"|id|no|index|e2|.*(notes?|comments?|remarks?|description|source)"
    r"|(total|num|numberof|n)?[kmg]?(macs?|(fl)?ops|params|parameters|cycles)[kmg]?"
)
OUTPUT_SIZES = {r"(ofmap|output|out)(height|h)|eh|oh": 1, r"(ofmap|output|out)(width|w)|ew|ow": 2}  # by axis
SYNONYMS = {
    "layername": "layer",
    "name": "layer",
    "numfilters": "numfilter",
    "filters": "numfilter",
    "stride": "strides",
    "strideheight": "strides",
}

Columns = dict[str, int]  # by `_key` of the title
Lines = Iterator[tuple[int, list[str]]]


def is_topology(source: str | Path) -> bool:
    return Path(source).suffix.lower() == ".csv"


def read_topology(source: str | Path) -> Topology:
    path = Path(source)
    text = read_text(path)
    delimiter = max(DELIMITERS, key=lambda each: _count_sizes(csv_rows(path, text, each)))
    header_line, header = _find_header(csv_rows(path, text, delimiter))
    columns: Columns = {}
    rows: list[Row] = []
    for line, cells in csv_rows(path, text, delimiter):
        if line <= header_line or cells == header or _is_remark(cells):
            continue
        if len(rows) == MAX_ROWS:
            raise InputError(f"{path}: a topology may hold at most {MAX_ROWS:,} layers")
        columns = columns or _columns(path, header, cells)
        named = {key: cells[index] if index < len(cells) else "" for key, index in columns.items()}
        try:
            rows.append(Row(named["layer"] or f"line {line}", line, _sizes(named)))
            _check_other_cells(header, cells, columns, rows[-1].sizes)
        except ValueError as error:
            raise InputError(f"{path}, line {line}, layer {named['layer']!r}: {error}") from error
    if not rows:
        raise InputError(f"{path} holds no layers")
    return Topology(path.stem, tuple(rows))


def _key(title: str) -> str:
    key = re.sub(r"[\W_]", "", title).lower()
    return SYNONYMS.get(key, key)


def _whole_number(cell: str) -> int | None:
    """Spreadsheets also write 1024 as 1024.0, 1,024 or 1.024E+03. 1.000 could be either of two numbers."""
    if re.fullmatch(r"[1-9][0-9]{0,2}([.,'\s][0-9]{3}){1,5}", cell):
        return None if re.fullmatch(r"[0-9]+[.,]000", cell) else int(re.sub(r"[^0-9]", "", cell))
    if re.fullmatch(r"\+?[0-9]{1,18}([.,][0-9]+)?([eE]\+?[01]?[0-9])?", cell):
        number = float(cell.replace(",", "."))
        return int(number) if number.is_integer() else None
    return None


def _count_sizes(lines: Lines) -> int:
    first = islice(lines, 2 * HEADER_SEARCH_ROWS)
    return sum(_whole_number(cell) is not None for _, cells in first for cell in cells)


def _find_header(lines: Lines) -> tuple[int, list[str]]:
    """Returns the first row with familiar titles, or else the very first, unless that holds a layer."""
    known = {_key(title) for title in (*CONV, *GEMM)}
    first = list(islice(lines, HEADER_SEARCH_ROWS))
    titled = [(line, cells) for line, cells in first if len(known & set(map(_key, cells))) >= len(GEMM)]
    untitled = [(line, cells) for line, cells in first[:1] if not any(map(_whole_number, cells))]
    return [*titled, *untitled, (0, [])][0]


def _is_remark(cells: list[str]) -> bool:
    """Says whether a row is a comment or a heading. A layer split by another delimiter is neither."""
    first, *others = filter(None, cells)
    if first.startswith("#"):
        return not re.fullmatch(r"#[A-Z/0]+[!?]|#N/A", first)  # a spreadsheet's error is no comment
    return not others and len(re.findall(r"[,;\t ]\s*[0-9]+", first)) < len(GEMM)


def _columns(path: Path, header: list[str], first_row: list[str]) -> Columns:
    """Finds the columns by title when each size has one, and otherwise by position, as SCALE-Sim does."""
    titles = list(map(_key, header))
    by_title = {title: index for index, title in enumerate(titles)}
    conv, gemm = list(map(_key, CONV)), list(map(_key, GEMM))
    keys = next((keys for keys in (conv, gemm) if all(titles.count(key) == 1 for key in keys)), None)
    if keys:
        places = {key: by_title[key] for key in keys}
    else:
        is_conv = by_title.keys() & conv or any(map(_whole_number, first_row[len(GEMM) + 1 : len(CONV) + 1]))
        places = {key: index for index, key in enumerate(conv if is_conv else gemm, start=1)}
        for key, index in places.items():  # a title that is there twice is a slip, and says nothing
            if titles.count(key) == 1 and by_title[key] != index:
                raise InputError(
                    f"{path}: the header has {header[by_title[key]]!r} out of place, or lacks a column. "
                    f"A topology's columns are Layer name, {', '.join(CONV)}; or Layer, {', '.join(GEMM)}"
                )
    extras: Columns = {key: by_title[key] for key in ("layer", "sparsity", "stridewidth") if key in by_title}
    after = max(places.values()) + 1
    if after not in extras.values():
        extras["titled" if any(titles[after : after + 1]) else "untitled"] = after
    if "layer" not in extras and min(places.values()) == 0:
        raise InputError(f"{path}: the first column must hold the layers' names")
    return {"layer": min(places.values()) - 1} | places | extras


def _size(cells: dict[str, str], title: str) -> int:
    cell = cells[_key(title)]
    if not (number := _whole_number(cell)):
        found = f"is {cell!r}" if cell else "is missing"
        raise ValueError(f"{title} {found}; it must be a whole number from 1 up, in plain digits")
    return number


def _sparsity(cells: dict[str, str]) -> tuple[int, int]:
    """Reads a row's N:M sparsity.

    N:M has a column of its own, or follows the sizes. A spreadsheet takes 2:4 for 2:04:00 AM.
    """
    cell = cells.get("sparsity") or cells.get("untitled", "")
    if not cell and re.match(r"[0-9]+:", cells.get("titled", "")):
        cell = cells["titled"]
    cell = cell.partition("#")[0].strip()
    if not cell or (cell == cells.get("strides") and "sparsity" not in cells):
        return 1, 1
    if not (ratio := re.fullmatch(r"([0-9]{1,9})\s*:\s*([0-9]{1,9})(:00)?(\sAM)?", cell)):
        raise ValueError(f"{cell!r} stands where only a sparsity such as 2:4 can")
    return int(ratio[1]), int(ratio[2])


def _sizes(cells: dict[str, str]) -> Sizes:
    if re.fullmatch(r"(grand|sub)?totals?", _key(cells["layer"])):
        raise ValueError("it looks like a spreadsheet's sum of the layers; delete it, or rename it")
    if "m" in cells:
        m, n, k = (_size(cells, title) for title in GEMM)
        return Sizes(m, k, (1, k), 1, n, sparsity=_sparsity(cells))
    height, width, rows, columns, channels, filters, stride = (_size(cells, title) for title in CONV)
    depthwise = "DP" in cells["layer"]
    return Sizes(
        height,
        width,
        (rows, columns),
        channels,
        filters * channels if depthwise else filters,
        (stride, _size(cells, "Stride width") if cells.get("stridewidth") else stride),
        depthwise,
        _sparsity(cells),
    )


def _check_other_cells(header: list[str], cells: list[str], columns: Columns, sizes: Sizes) -> None:
    """Refuses a cell that was not read, unless it is a remark or agrees with the layer as it was read."""
    read = {
        index
        for key, index in columns.items()
        if key != "titled" or re.match(r"[0-9]+:", "".join(cells[index:][:1]))
    }
    for index, cell in enumerate(cells):
        if cell.startswith("#"):
            break
        title = header[index] if index < len(header) else ""
        if (
            index in read
            or not cell
            or (
                re.fullmatch(REMARKS, _key(title)) and (title or not _whole_number(cell) or index < min(read))
            )
        ):
            continue
        expected = NEUTRAL | {pattern: sizes.output_shape[axis] for pattern, axis in OUTPUT_SIZES.items()}
        value = next(
            (value for pattern, value in expected.items() if re.fullmatch(pattern, _key(title))), None
        )
        if value is None:
            raise ValueError(
                f"it has {cell!r} in the unknown column {title or index + 1!r}, which might change the "
                "layer; delete that column, or title it Notes"
            )
        if _whole_number(cell) != value:
            raise ValueError(f"its {title} is {cell!r}, but a topology can only have {value} there")
