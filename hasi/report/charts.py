"""Matplotlib charts as inline SVG, in the pages' style and small enough to read on a phone."""

import functools
import io
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Concatenate, ParamSpec

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hasi.quiet import ignoring_warnings

P = ParamSpec("P")

INK, MUTED = "#1d2733", "#5b6878"
BLUE, ORANGE, GREEN, PURPLE, GREY, RED = "#2563a8", "#e08a1e", "#2a9d78", "#9a5fb5", "#7d8896", "#c8372d"
SERIES = (BLUE, ORANGE, GREEN, PURPLE, GREY, RED)

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # text stays text, which the browser draws
    "text.parse_math": False,  # a name may hold dollar signs
    "font.size": 9.5,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": "#b9c2cc",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ecf0",
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "legend.frameon": False,
    "legend.fontsize": 9,
}


_DRAWING = threading.RLock()  # Matplotlib's settings are global, so overlapping threads would mix them up


@contextmanager
def styled() -> Iterator[None]:
    """Figures must be both made and saved inside it."""
    with (
        _DRAWING,
        matplotlib.rc_context(),
        ignoring_warnings(message="Glyph .* missing"),
    ):  # browsers have fonts
        matplotlib.rcdefaults()  # a user's matplotlibrc could turn on TeX
        matplotlib.rcParams.update(_STYLE)
        yield


def chart(
    width: float = 4.6, height: float = 3.3
) -> Callable[[Callable[Concatenate[Axes, P], None]], Callable[P, Markup]]:
    """Turns a function that draws on its first argument into one that returns SVG. Sizes are in inches."""

    def decorate(draw: Callable[Concatenate[Axes, P], None]) -> Callable[P, Markup]:
        @functools.wraps(draw)
        def drawn(*arguments: P.args, **named: P.kwargs) -> Markup:
            file = io.StringIO()
            with styled():
                figure = Figure((width, height), layout="constrained")
                draw(figure.add_subplot(), *arguments, **named)
                figure.savefig(
                    file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
                )
            svg = file.getvalue()
            return Markup(
                re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])
            )  # ids repeat across charts

        return drawn

    return decorate


def legend_above(axes: Axes, columns: int = 3) -> None:
    axes.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=columns,
        borderaxespad=0.2,
        columnspacing=1.2,
        handlelength=1.4,
    )
