"""A sweep's table and plot."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hasi.api.results.sweep import Sweep
from hasi.files import write_folder
from hasi.report.pareto import RESOURCES, Mark, pareto_png
from hasi.report.text import printable
from sim.timing.array import CAUSES

TABLE, PLOT = "sweep.csv", "pareto.png"
_STALLS = [f"stall_{cause}" for cause in CAUSES if cause != "busy"]
_COLUMNS = (
    *("sparsity", "repeat", "seed", "status", "cycles", "latency_ms", "pareto", *RESOURCES, "exceeds"),
    *("macs_per_cycle", "active_macs", "dram_bytes", *_STALLS, "realised_rate", "masks", "synthetic"),
    *("host_ops", "cause"),
)


def write_files(sweep: Sweep, folder: Path) -> None:
    """Writes the table, and the plot unless no design runs the model."""
    marks = [
        Mark(
            d.number,
            ", ".join(d.settings.values()),
            _series(d.sparsity),
            d.cycles,
            d.resources,
            not d.exceeds,
        )
        for d in sweep.designs
        if d.cycles
    ]
    title = f"{sweep.model}: {len(marks):,} of {len(sweep.designs):,} designs, from {sweep.base.name}"
    plot = {PLOT: pareto_png(title, _note(sweep), marks)} if marks else {}
    write_folder(folder, {TABLE: _table(sweep), **plot})


def _series(sparsity: str) -> str:
    return sparsity if sparsity == "dense" else f"sparsity {sparsity}"


def _note(sweep: Sweep) -> str:
    sentences = ["Lines join the designs that none beats in both cycles and that resource."]
    if sweep.repeats > 1:
        sentences.append(f"Cycles are means of {sweep.repeats} draws.")
    if sweep.synthetic:
        sentences.append("Weights and masks are synthetic.")
    if sweep.host_ops:
        sentences.append(f"Cycles leave out the host's layers ({len(sweep.host_ops)}).")
    sentences.append(f"The designs, as numbered in {TABLE} ({', '.join(sweep.designs[0].settings)}):")
    return " ".join(sentences)


def _table(sweep: Sweep) -> str:
    file = io.StringIO()
    writer = csv.DictWriter(file, list(dict.fromkeys(("design", *sweep.designs[0].settings, *_COLUMNS))))
    writer.writeheader()
    writer.writerows({column: _cell(value) for column, value in row.items()} for row in _rows(sweep))
    return file.getvalue()


def _rows(sweep: Sweep) -> Iterator[dict[str, Any]]:
    """Yields one for each point. A figure that was not measured is left empty."""
    for design in sweep.designs:
        row: dict[str, Any] = {"design": design.number, **design.settings, "sparsity": design.sparsity}
        row |= {"status": design.status, "cause": design.cause, "synthetic": sweep.synthetic}
        row |= {"pareto": design.pareto, **design.resources, "exceeds": " ".join(design.exceeds)}
        for repeat in range(sweep.repeats):
            point = row | {"repeat": repeat, "seed": sweep.seed + repeat}
            if design.timings and (hardware := design.hardware):
                timing = design.timings[repeat]
                point |= {f"stall_{cause}": count for cause, count in timing.stalls.items()} | {
                    "cycles": timing.cycles,
                    "latency_ms": ""
                    if timing.host_ops
                    else float(f"{timing.cycles / hardware.clock_mhz / 1e3:.6g}"),
                    "macs_per_cycle": hardware.macs,
                    "active_macs": timing.active_macs,
                    "dram_bytes": timing.dram_bytes,
                    "realised_rate": round(timing.realised_rate, 6),
                    "masks": timing.masks,
                    "host_ops": ", ".join(f"{name} ({kind})" for name, kind in timing.host_ops.items()),
                }
            yield point


def _cell(value: Any) -> Any:
    """Puts an apostrophe before text that a spreadsheet would run as a formula.

    Some split cells at semicolons, quoted or not, so the same goes for what follows one.
    """
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    text = printable(value).replace("\n", r"\n")
    return re.sub(r"""(^|;)(?=[\s"]*[-+=@\uff0b\uff0d\uff1d\uff20])""", r"\1'", text)
