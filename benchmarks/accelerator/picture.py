"""Remakes docs/simulate.svg, the README's picture, from a real run of the main command."""

import io
import os
import subprocess
import sys
from pathlib import Path

from rich.console import Console
from rich.text import Text

from hasi.files import write_whole

ARGUMENTS = ("-m", "sim.run", "vgg16", "--sparsity", "adaptive", "--seed", "0")
COLUMNS = 76
PICTURE = Path(__file__).parents[2] / "docs" / "simulate.svg"
# Rich's own template loads a font from the web.
TEMPLATE = """<svg viewBox="0 0 {width} {height}" width="640" xmlns="http://www.w3.org/2000/svg">
<style>
text {{ font: {char_height}px ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}{matrix}</g>
</svg>
"""


def main() -> None:
    terminal = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": str(COLUMNS)}
    run = subprocess.run(
        [sys.executable, *ARGUMENTS], env=terminal, capture_output=True, text=True, check=True
    )
    console = Console(file=io.StringIO(), record=True, width=COLUMNS)
    console.print(Text.assemble(("$ ", "green"), (" ".join(("python", *ARGUMENTS)), "bold")))
    console.print(Text.from_ansi(run.stdout.rstrip("\n")))
    write_whole(PICTURE, console.export_svg(title="", code_format=TEMPLATE, unique_id="t"))


if __name__ == "__main__":
    main()
