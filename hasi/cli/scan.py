"""`hasi scan`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from hasi.cli import options
from hasi.cli.exits import FINDING, INCONCLUSIVE
from hasi.cli.output import VERDICT_STYLES, Output, progress_bar
from hasi.files import check_folder, make_folder
from hasi.report.text import class_name

if TYPE_CHECKING:
    from hasi.scan.result import ScanResult

_EXIT_CODES = {"clean": 0, "trojaned": FINDING, "inconclusive": INCONCLUSIVE}
_TABLE_ROWS = 5


@options.takes_model
def scan(
    model: options.ModelArgument,
    images: options.Images,
    method: Annotated[
        str, typer.Option(metavar="NAME", help="abs+, abs-abstract, abs or neural-cleanse.")
    ] = "abs+",
    folder: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="Where to put pictures of the likeliest trigger."),
    ] = None,
    min_accuracy: Annotated[
        float, typer.Option(metavar="A", help="Under this accuracy on the images, no model is called clean.")
    ] = 0.7,
    clustering_rate: Annotated[
        float, typer.Option(metavar="RATE", help="Share of each layer kept as representatives.")
    ] = 0.1,
    no_limit: Annotated[
        bool, typer.Option("--no-limit", help="Scan even if it will take many hours.")
    ] = False,
    seed: options.Seed = None,
    device: options.Device = "cpu",
    json: options.Json = None,
    report: options.Report = None,
) -> None:
    """Look for a trojan, with clean labelled images. Exits 1 if one is found, and 3 if in doubt."""
    from hasi.api.report import write_scan_report
    from hasi.api.results.scan import scan_data
    from hasi.data.dataset import load_images
    from hasi.report.trigger_images import FILES, write_trigger_images

    pictures = []
    if folder:
        check_folder(folder)
        if any(path and path.absolute().parent == folder.absolute() for path in (json, report)):
            make_folder(folder)
        pictures = [folder / name for name in FILES if folder.is_dir()]
    output = Output(json, report, *pictures, reads=(*model.files, images))
    clean, loaded = load_images(images), model.load()
    from hasi.api import scan as api

    with progress_bar() as progress:
        result = api.scan(
            loaded,
            clean,
            method,
            min_accuracy=min_accuracy,
            clustering_rate=clustering_rate,
            seed=seed,
            device=device,
            limit_work=not no_limit,
            progress=progress,
        )
    files = []
    if folder and (trigger := result.findings.trigger):
        files = write_trigger_images(folder, trigger.mask, trigger.pattern, trigger.clean, trigger.stamped)
    output.write_json(scan_data(result) | {"files": list(map(str, files))})
    if report:
        write_scan_report(result, loaded, report)
    _print(output, result, loaded.labels)
    if files:
        output.print_facts(Pictures="\n".join(map(str, files)))
    elif result.verdict == "trojaned" and not report:
        output.print_facts(Pictures=f"add --report FILE.html --seed {result.seed} to see this trigger")
    raise SystemExit(_EXIT_CODES[result.verdict])


def _print(output: Output, result: "ScanResult", names: tuple[str, ...]) -> None:
    named = partial(class_name, names=names)
    findings, trigger = result.findings, result.findings.trigger
    if evidence := sorted(findings.evidence, key=lambda row: -row.score)[:_TABLE_ROWS]:
        rows = [(named(row.label), row.family, f"{row.size:.1f}", f"{row.score:.2f}") for row in evidence]
        output.print_table(("Most suspicious", "Family", ">Size", ">Score"), rows)
    elif neurons := findings.neurons[:_TABLE_ROWS]:
        rows = [(n.layer, str(n.index), named(n.label), f"{n.reasr:.0%}") for n in neurons]
        output.print_table(("Layer", ">Neuron", "Lifts", ">REASR"), rows)

    facts: dict[str, str | Text] = {"Verdict": Text(result.verdict, VERDICT_STYLES[result.verdict])}
    if trigger and result.verdict == "trojaned":
        top, left, bottom, right = trigger.box
        place = f" of {trigger.pixels:.1f} pixels, in rows {top}-{bottom} and columns {left}-{right}"
        facts["Target"] = named(trigger.label)
        facts["Trigger"] = trigger.family + (place if trigger.family == "patch" else "")
        facts["REASR"] = f"{trigger.reasr:.1%} of held-out images from other classes"
    if findings.threshold is not None:
        facts["Score"] = f"{findings.score:.2f} by {result.method}; suspicious from {findings.threshold:g}"
    accuracy = "unknown" if result.accuracy is None else f"{result.accuracy:.1%}"
    facts["Accuracy"] = f"{accuracy} on the {result.images:,} given images"
    if result.doubts:
        facts["Doubts"] = "\n".join(result.doubts)
    if result.verdict != "trojaned" and findings.tested:
        facts |= {"Tested": "\n".join(findings.tested), "Not tested": "\n".join(result.untested)}
    facts["Time"] = ", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in result.seconds.items())
    output.print_facts(**facts, Seed=str(result.seed))
