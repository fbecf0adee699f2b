"""Self-contained HTML pages of results, and a simulation's timeline. Each imports only what it needs."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hasi.files import write_whole

if TYPE_CHECKING:
    from hasi.api.evaluate import Evaluation
    from hasi.api.models import Model
    from hasi.api.results.simulation import SavedSimulation
    from hasi.scan.result import ScanResult


def write_simulation_report(result: "SavedSimulation", path: str | Path) -> None:
    from hasi.api.results.simulation import simulation_data
    from hasi.report.simulation_page import simulation_page

    write_whole(Path(path), simulation_page(simulation_data(result)))


def write_trace(result: "SavedSimulation", path: str | Path) -> None:
    """Writes a timeline for https://ui.perfetto.dev."""
    from hasi.api.results.simulation import simulation_data
    from sim.timeline import timeline

    trace = timeline(result, simulation_data(result)["notes"])
    write_whole(Path(path), json.dumps(trace, separators=(",", ":")))


def write_evaluation_report(
    result: "Evaluation", model: "Model", path: str | Path, missed_gates: Sequence[str] = ()
) -> None:
    from hasi.report.evaluation_page import evaluation_page

    write_whole(Path(path), evaluation_page(evaluation_data(result, missed_gates), model.labels))


def write_scan_report(result: "ScanResult", model: "Model", path: str | Path) -> None:
    from hasi.api.results.scan import scan_html

    write_whole(Path(path), scan_html(result, model.labels))


def evaluation_data(result: "Evaluation", missed_gates: Sequence[str]) -> dict[str, Any]:
    return asdict(result) | {"missed_gates": missed_gates}
