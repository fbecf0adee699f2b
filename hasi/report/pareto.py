"""A sweep's Pareto plot: cycles against each estimated resource."""

import io
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from hasi.report.charts import MUTED, SERIES, styled
from hasi.report.front import on_front
from hasi.report.text import printable

RESOURCES = {"lut": "LUTs", "dsp": "DSPs", "bram": "36 Kb block RAMs", "uram": "UltraRAMs"}
LOG_RANGE = 8  # an axis whose values span more than this factor is logarithmic
NUMBER_GAP = 0.05  # of a panel; a number nearer to another is left out
MAX_LEGEND, MAX_KEY_LINES = 10, 10
WIDTH_INCHES, PANEL_INCHES, LINE_CHARACTERS = 10, 3.8, 140


@dataclass(frozen=True)
class Mark:
    """One design."""

    number: int
    settings: str
    series: str  # designs compete only within their series
    cycles: float
    resources: dict[str, float]
    fits: bool


def pareto_png(title: str, note: str, marks: Sequence[Mark]) -> bytes:
    """Draws a panel for each resource in which the designs differ, then `note` and a key to the numbers."""
    names = [name for name in RESOURCES if len({mark.resources[name] for mark in marks}) > 1] or ["lut"]
    series: dict[str, list[Mark]] = {}
    for mark in marks:
        series.setdefault(mark.series, []).append(mark)
    ramp = matplotlib.colormaps["viridis"](np.linspace(0, 0.9, len(series)))
    colours = dict(zip(series, SERIES if len(series) <= len(SERIES) else ramp, strict=False))
    columns = 2 if len(names) == 4 else len(names)
    rows, file, numbered = len(names) // columns, io.BytesIO(), dict[int, str]()
    with styled():
        figure = Figure((WIDTH_INCHES, 1.5 + PANEL_INCHES * rows), layout="constrained")
        panels = figure.subplots(rows, columns, sharey=True, squeeze=False)
        for axes, name in zip(panels.flat, names, strict=True):
            front = [m for each in series for m in _draw_series(axes, name, series[each], colours[each])]
            _label_axes(axes, name, marks)
            numbered |= {mark.number: mark.settings for mark in _number(axes, name, front)}
        for axes in panels[:, 0]:
            axes.set_ylabel("Simulated cycles")
        key = "    ".join(f"{n}: {numbered[n]}".replace(" ", "\N{NO-BREAK SPACE}") for n in sorted(numbered))
        lines = [
            line
            for text in (note, key)
            for line in textwrap.wrap(
                printable(text), LINE_CHARACTERS, max_lines=MAX_KEY_LINES, break_on_hyphens=False
            )
        ]
        figure.suptitle(textwrap.fill(printable(title), 100, max_lines=2), x=0.01, ha="left")
        figure.supxlabel("\n".join(lines), x=0.01, ha="left", fontsize=8.5, color=MUTED, linespacing=1.4)
        figure.legend(handles=_legend(colours, marks), loc="outside right center")
        figure.savefig(file, format="png", dpi=130)
    return file.getvalue()


def _draw_series(axes: Axes, name: str, marks: Sequence[Mark], colour: Any) -> list[Mark]:
    """Returns a design for each corner of the front in this resource."""
    places = np.array([(mark.resources[name], mark.cycles) for mark in marks])
    best, fits = on_front(places), np.array([mark.fits for mark in marks])
    for chosen, size, alpha in ((~best, 3.5, 0.45), (best, 5.5, 0.85)):
        for fitting, face in ((fits, colour), (~fits, "white")):
            points = places[chosen & fitting].T
            axes.plot(*points, "o", color=colour, mfc=face, ms=size, alpha=alpha, zorder=3)
    steps, firsts = np.unique(places[best], axis=0, return_index=True)
    axes.step(*steps.T, where="post", color=colour, linewidth=1.2, alpha=0.7)
    return [marks[index] for index in np.flatnonzero(best)[firsts]]


def _number(axes: Axes, name: str, front: Sequence[Mark]) -> list[Mark]:
    """Returns those that there was room for. Two designs in one place share a label."""
    sharing: dict[tuple[float, float], list[Mark]] = {}
    for mark in front:
        sharing.setdefault((mark.resources[name], mark.cycles), []).append(mark)
    axes.autoscale_view()
    to_panel, taken, numbered = axes.transScale + axes.transLimits, np.empty((0, 2)), []
    for place, marks in sharing.items():
        spot = to_panel.transform(place)
        if (abs(taken - spot).max(axis=1) > NUMBER_GAP).all():
            taken, text = np.vstack([taken, spot]), ", ".join(str(mark.number) for mark in marks[:2])
            axes.annotate(text, place, (-3, -4), textcoords="offset points", ha="right", va="top", size=8)
            numbered += marks[:2]
    return numbered


def _label_axes(axes: Axes, name: str, marks: Sequence[Mark]) -> None:
    axes.set_xlabel(f"Estimated {RESOURCES[name]}")
    for axis, set_scale, values in (
        (axes.xaxis, axes.set_xscale, [mark.resources[name] for mark in marks]),
        (axes.yaxis, axes.set_yscale, [mark.cycles for mark in marks]),
    ):
        if 0 < LOG_RANGE * min(values) < max(values):
            set_scale("log")
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_minor_formatter(NullFormatter())
        axis.set_major_formatter(EngFormatter())
    axes.margins(0.12, 0.08)


def _legend(colours: dict[str, Any], marks: Sequence[Mark]) -> list[Line2D]:
    shown = list(colours.items())[:: -(-len(colours) // MAX_LEGEND)]
    handles = [Line2D([], [], color=colour, marker="o", label=printable(name)) for name, colour in shown]
    if not all(mark.fits for mark in marks):
        handles.append(Line2D([], [], color=MUTED, marker="o", mfc="white", ls="", label="exceeds its board"))
    return handles
