"""Where a command's results go: the terminal, a JSON file, or JSON alone on standard output."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hasi.errors import InputError
from hasi.files import check_writable, to_json, write_whole
from hasi.progress import Progress
from hasi.report.text import printable

LOG_SECONDS = 60
VERDICT_STYLES = {
    "benign": "bold green",
    "clean": "bold green",
    "adversarial": "bold red",
    "trojaned": "bold red",
    "inconclusive": "bold yellow",
}


class Output:
    """Where a command's text and JSON go. Make it before the work, so that a bad path is refused at once.

    `files` are the command's other outputs. None may be another, or one of the files that it `reads`.
    """

    def __init__(
        self, json: Path | None, *files: Path | None, reads: Iterable[str | Path | None] = ()
    ) -> None:
        self._json = json
        self._json_to_stdout = json == Path("-")
        _check_destinations(
            [path for path in (None if self._json_to_stdout else json, *files) if path], reads
        )
        # Markup is off because layer, file and class names are the user's text. Style with rich.text.Text.
        self.console = Console(quiet=self._json_to_stdout, markup=False, emoji=False, highlight=False)
        self._printed = False

    def write_json(self, data: Any) -> None:
        """Does nothing without `--json`."""
        if self._json_to_stdout:
            sys.stdout.write(to_json(data))
        elif self._json:
            write_whole(self._json, to_json(data))

    def print_table(self, headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """Prints a table. A header that starts with > is right-aligned. Only the first column wraps."""
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for index, header in enumerate(headers):
            right = header.startswith(">")
            table.add_column(
                printable(header.lstrip(">")),
                justify="right" if right else "left",
                overflow="fold",
                no_wrap=index > 0,
            )
        for row in rows:
            table.add_row(*map(printable, row))
        self._print_block(table)

    def print_facts(self, **facts: str | Text) -> None:
        grid = Table.grid(padding=(0, 2))
        grid.add_column(style="bold", no_wrap=True)
        grid.add_column(overflow="fold")
        for name, fact in facts.items():
            grid.add_row(name, printable(fact) if isinstance(fact, str) else fact)
        self._print_block(grid)

    def _print_block(self, block: Table) -> None:
        if self._printed:
            self.console.print()
        self.console.print(block)
        self._printed = True


def _check_destinations(paths: list[Path], reads: Iterable[str | Path | None]) -> None:
    inputs, places = list(filter(None, reads)), list(map(os.path.realpath, paths))
    for path, place in zip(paths, places, strict=True):
        if path == Path("-"):
            raise InputError("only --json can go to standard output; name a file in place of -")
        check_writable(path, *inputs)
        if places.count(place) > 1 and not path.is_char_device():
            raise InputError(f"cannot write {path}: two of the outputs are that same file")


@contextmanager
def spinner(text: str) -> Iterator[None]:
    """Shows on standard error, and only on a terminal."""
    with Console(stderr=True).status(text):
        yield


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Shows on standard error. A stage's name may hold the user's text."""
    from rich import progress

    console = Console(stderr=True)
    if not console.is_terminal:
        yield _progress_lines()
        return
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        *progress.Progress.get_default_columns()[1:],
    )
    with progress.Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda stage, done, total: bar.update(
            task, description=printable(stage), completed=done, total=total
        )


def _progress_lines() -> Progress:
    """Reports progress to a log: a line now and then, and none from a short job."""
    last = monotonic()

    def report(stage: str, done: int, total: int) -> None:
        nonlocal last
        if (now := monotonic()) - last >= LOG_SECONDS:
            last = now
            print(f"{printable(stage)} ({done}/{total})", file=sys.stderr)

    return report
