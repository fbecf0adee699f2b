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
    from hasi.api.results.scan import SavedScan

EXIT_CODES = {"clean": 0, "trojaned": FINDING, "inconclusive": INCONCLUSIVE}
_TABLE_ROWS = 5

ScanProfile = Annotated[
    Path | None,
    typer.Option(
        "--profile", metavar="FILE", help="Gives the int8 form. Left out, the images set its ranges."
    ),
]
MinAccuracy = Annotated[
    float, typer.Option(metavar="A", help="Under this accuracy on the images, no model is called clean.")
]
NoLimit = Annotated[bool, typer.Option("--no-limit", help="Scan even if it will take many hours.")]
ScanSeed = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="Left out, the model and the images give one.")
]


@options.takes_model
def scan(
    model: options.ModelArgument,
    images: options.Images,
    method: Annotated[
        str, typer.Option(metavar="NAME", help="abs+, abs-abstract, abs or neural-cleanse.")
    ] = "abs+",
    folder: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="Where to put the likeliest trigger."),
    ] = None,
    profile: ScanProfile = None,
    min_accuracy: MinAccuracy = 0.7,
    clustering_rate: Annotated[
        float, typer.Option(metavar="RATE", help="Share of each layer kept as representatives.")
    ] = 0.1,
    no_limit: NoLimit = False,
    seed: ScanSeed = None,
    device: options.Device = "cpu",
    json: options.Json = None,
    report: options.Report = None,
) -> None:
    """Look for a trojan, with clean labelled images. Exits 1 if one is found, and 3 if in doubt.

    MODEL may also be a bundle.
    """
    from hasi.api.results.scan import scan_data
    from hasi.data.dataset import load_images
    from hasi.report.trigger_images import FILES

    pictures = []
    if folder:
        check_folder(folder)
        if any(path and path.absolute().parent == folder.absolute() for path in (json, report)):
            make_folder(folder)
        pictures = [folder / name for name in FILES if folder.is_dir()]
    output = Output(json, report, *pictures, reads=(*model.files, images, profile))
    clean, loaded = load_images(images), model.load_model_or_bundle()
    from hasi.api import scan as api

    with progress_bar() as progress:
        result = api.scan(
            loaded,
            clean,
            method,
            profile=profile,
            min_accuracy=min_accuracy,
            clustering_rate=clustering_rate,
            seed=seed,
            device=device,
            limit_work=not no_limit,
            progress=progress,
        )
    files = result.save(folder) if folder else []
    output.write_json(scan_data(result) | {"files": list(map(str, files))})
    if report:
        result.save_report(report)
    _print(output, result)
    if files:
        output.print_facts(Files="\n".join(map(str, files)))
    elif result.verdict == "trojaned" and not report:
        output.print_facts(Next="add --report FILE.html to see this trigger, or remove it with 'hasi repair'")
    raise SystemExit(EXIT_CODES[result.verdict])


def trigger_facts(result: "SavedScan") -> dict[str, str]:
    """Describes the trigger behind a verdict of `trojaned`."""
    if not (trigger := result.findings.trigger) or result.verdict != "trojaned":
        return {}
    named, (top, left, bottom, right) = partial(class_name, names=result.labels), trigger.box
    facts = {"Target": "another for each class" if trigger.label is None else named(trigger.label)}
    if trigger.sources:
        facts["Sources"] = ", ".join(map(named, trigger.sources))
    place = f" of {trigger.pixels:.1f} pixels, in rows {top}-{bottom} and columns {left}-{right}"
    facts["Trigger"] = trigger.family + (place if trigger.family == "patch" else "")
    rates = " and ".join(f"{rate:.1%} in {form}" for form, rate in trigger.reasr_by_form.items())
    return facts | {"REASR": f"{rates}, on held-out images"}


def _print(output: Output, result: "SavedScan") -> None:
    named, findings = partial(class_name, names=result.labels), result.findings
    if evidence := sorted(findings.evidence, key=lambda row: -row.score)[:_TABLE_ROWS]:
        rows = [
            (
                "any wrong label" if row.label is None else named(row.label),
                "all" if row.source is None else str(row.source),
                *(row.family, f"{row.size:.1f}", f"{row.score:.2f}"),
            )
            for row in evidence
        ]
        output.print_table(("Most suspicious", ">From", "Family", ">Size", ">Score"), rows)
    elif neurons := findings.neurons[:_TABLE_ROWS]:
        lifts = [(n.layer, str(n.index), named(n.label), f"{n.reasr:.0%}") for n in neurons]
        output.print_table(("Layer", ">Neuron", "Lifts", ">REASR"), lifts)

    facts: dict[str, str | Text] = {"Verdict": Text(result.verdict, VERDICT_STYLES[result.verdict])}
    facts |= trigger_facts(result)
    if findings.threshold is not None:
        facts["Score"] = f"{findings.score:.2f} by {result.method}; suspicious from {findings.threshold:g}"
    accuracy = "unknown" if result.accuracy is None else f"{result.accuracy:.1%}"
    facts["Accuracy"] = f"{accuracy} on the {result.images:,} given images"
    facts["Scanned"] = " and ".join(result.forms)
    if "int8" in result.forms:
        facts["Scanned"] += f", with int8 ranges from {result.provenance.int8_ranges}"
    if result.doubts:
        facts["Doubts"] = "\n".join(result.doubts)
    if result.verdict != "trojaned" and findings.tested:
        facts |= {"Tested": "\n".join(findings.tested), "Not tested": "\n".join(result.untested)}
    facts["Time"] = ", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in result.seconds.items())
    output.print_facts(**facts, Seed=str(result.seed))
