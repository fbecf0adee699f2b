"""`hasi sweep`."""

import logging
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hasi.cli import options
from hasi.cli.exits import FINDING
from hasi.cli.imports import quick_imports
from hasi.cli.output import Output, progress_bar
from hasi.files import make_folder

if TYPE_CHECKING:
    from hasi.api.results.sweep import Sweep

SHOWN_DESIGNS, SHOWN_CAUSES = 20, 5
VARY_HELP = "A hardware field, sparsity, grouping or host_masks, and its values. May be repeated."


@options.takes_model
def sweep(
    model: options.ModelArgument,
    vary: Annotated[list[str], typer.Option("--vary", metavar="KEY=V1,V2,...", help=VARY_HELP)],
    folder: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="For the results. A stopped sweep resumes.")
    ],
    hardware: options.Hardware = "zcu104",
    sparsity: Annotated[str, typer.Option(metavar="dense|RATE", help="Unless it is varied.")] = "0.5",
    repeats: Annotated[int, typer.Option(min=1, metavar="N", help="Draws of masks for each design.")] = 1,
    seed: options.Seed = None,
    profile: options.Profile = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Local processes. Left out, one for each core.")
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
    ] = None,
    json: options.Json = None,
) -> None:
    """Time a model on many hardware designs, and plot cycles against resources."""
    from scheduler.hardware_file import load_hardware
    from sim.sweep.grid import make_grid, parse_axes

    grid = make_grid(parse_axes(vary), load_hardware(hardware), sparsity=sparsity, repeats=repeats)
    with quick_imports():
        from hasi.api import sweep as api  # after the quick checks, since it is slow to import
    from hasi.api.results.sweep_files import PLOT, TABLE
    from sim.sweep.journal import JOURNAL

    own_files = [folder / name for name in (TABLE, PLOT, JOURNAL)]
    if json and json.absolute().parent == folder.absolute():
        make_folder(folder)
    output = Output(json, *own_files if folder.is_dir() else (), reads=(*model.files, hardware, profile))
    loaded = model.load_topology(profile=profile) if model.is_topology else model.load()
    # Dask logs a traceback for a lost scheduler, which the sweep reports in a line of its own.
    logging.getLogger("distributed.client").addFilter(lambda record: not record.exc_info)
    with progress_bar() as progress:
        result = api.sweep(
            loaded, grid, folder, seed=seed, profile=profile, jobs=jobs, cluster=cluster, progress=progress
        )
    output.write_json(_as_json(result))
    ran = any(design.timings for design in result.designs)
    _print_summary(output, result)
    if ran:
        _print_designs(output, result)
    _print_causes(output, result)
    output.print_facts(Wrote=", ".join(str(folder / name) for name in (TABLE, PLOT)[: 1 + ran]))
    if not ran:
        raise SystemExit(FINDING)


def _as_json(result: "Sweep") -> dict[str, Any]:
    return vars(result) | {
        "base": asdict(result.base),
        "designs": [asdict(design) | {"cycles": design.cycles} for design in result.designs],
        "host_ops": [{"name": name, "op": kind} for name, kind in result.host_ops.items()],
    }


def _print_summary(output: Output, result: "Sweep") -> None:
    statuses = Counter(design.status for design in result.designs)
    draws = f"{result.repeats} draws" if result.repeats > 1 else "one draw"
    sparsities = ", ".join(dict.fromkeys(design.sparsity for design in result.designs))
    facts = {
        "Model": result.model + (", with synthetic weights and masks" if result.synthetic else ""),
        "Base": result.base.name,
        "Designs": ", ".join(f"{count:,} {status}" for status, count in statuses.most_common()),
        "Sparsity": f"{sparsities}; {draws} from seed {result.seed}, the same for every design",
    }
    if result.resumed:
        facts["Resumed"] = f"after {result.resumed:,} finished points"
    if result.host_ops:
        kinds = Counter(result.host_ops.values())
        facts["Host"] = f"cycles leave out {', '.join(f'{n} {kind}' for kind, n in kinds.items())}"
    output.print_facts(**facts)


def _print_designs(output: Output, result: "Sweep") -> None:
    """Prints the best designs: those that fit, then the Pareto-optimal, then each sparsity's fastest."""
    timed = [design for design in result.designs if design.timings]
    ranks, counts = {}, Counter[tuple]()
    for design in sorted(timed, key=lambda each: each.cycles or 0):
        tier = (bool(design.exceeds), not design.pareto)
        counts[tier, design.sparsity] += 1
        ranks[design.number] = (tier, counts[tier, design.sparsity])
    shown = set(sorted(ranks, key=ranks.__getitem__)[:SHOWN_DESIGNS])
    rows = [
        [
            f"{'*' if design.pareto else ' '} {design.number}: {', '.join(design.settings.values())}",
            f"{design.cycles:,.0f}",
            *(f"{count:,.1f}".removesuffix(".0") for count in design.resources.values()),
            "no" if design.exceeds else "yes",
        ]
        for design in timed
        if design.number in shown
    ]
    keys = ", ".join(timed[0].settings)
    output.print_table([keys, ">Cycles", ">LUT", ">DSP", ">BRAM", ">URAM", ">Fits"], rows)
    part = f"{len(shown)} of {len(timed):,} designs; " if len(shown) < len(timed) else ""
    mean = "mean " if result.repeats > 1 else ""
    output.print_facts(Table=f"{part}{mean}simulated cycles, estimated resources; * is Pareto-optimal")


def _print_causes(output: Output, result: "Sweep") -> None:
    causes = Counter(design.cause for design in result.designs if design.cause)
    if causes:
        rows = [[cause, f"{count:,}"] for cause, count in causes.most_common(SHOWN_CAUSES)]
        output.print_table(["Commonest reasons for no result", ">Designs"], rows)
