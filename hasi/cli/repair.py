"""`hasi repair`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from hasi.cli import options
from hasi.cli.output import VERDICT_STYLES, Output, progress_bar
from hasi.cli.scan import EXIT_CODES, MinAccuracy, NoLimit, ScanProfile, ScanSeed, trigger_facts


@options.takes_model
def repair(
    model: options.ModelArgument,
    images: options.Images,
    destination: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.onnx", help="The new model.")],
    profile: ScanProfile = None,
    max_accuracy_loss: Annotated[
        float, typer.Option(metavar="A", help="A repair that costs more than this is not a success.")
    ] = 0.03,
    min_accuracy: MinAccuracy = 0.7,
    no_limit: NoLimit = False,
    seed: ScanSeed = None,
    device: options.Device = "cpu",
    json: options.Json = None,
    report: options.Report = None,
) -> None:
    """Remove a backdoor, then scan the result. Exits 1 if one is still found, and 3 if in doubt."""
    from hasi.data.dataset import load_images
    from hasi.data.preprocess import Preprocessing, as_flags

    output = Output(json, report, destination, reads=(*model.files, images, profile))
    clean, loaded = load_images(images), model.load()
    from hasi.api import repair as api

    with progress_bar() as progress:
        result = api.repair(
            loaded,
            clean,
            profile=profile,
            max_accuracy_loss=max_accuracy_loss,
            min_accuracy=min_accuracy,
            seed=seed,
            device=device,
            limit_work=not no_limit,
            progress=progress,
        )
    if result.graph:
        result.save(destination)
    output.write_json(api.repair_data(result) | {"written": result.graph is not None})
    if report:
        result.after.save_report(report)

    verdict = "clean" if result.outcome == "repaired" else result.outcome
    facts: dict[str, str | Text] = {
        "Before": f"{result.before.verdict}, score {result.before.findings.score:.2f}"
    }
    facts |= trigger_facts(result.before)
    if result.attempts:
        facts["Repair"] = (
            f"{result.attempts} of {api.MAX_ATTEMPTS} attempts; {result.pruned_neurons} neurons pruned"
        )
        facts["After"] = f"{result.after.verdict}, score {result.after.findings.score:.2f}"
        facts["Accuracy"] = (
            f"{result.original_accuracy:.1%} before and {result.accuracy:.1%} after, "
            f"on {result.held_out_images:,} held-out images"
        )
    if result.doubts:
        facts["Doubts"] = "\n".join(result.doubts)
    facts["Outcome"] = Text(result.outcome, VERDICT_STYLES[verdict])
    facts["Model"] = "none was written"
    if result.graph:
        used = result.before.provenance.preprocessing
        notes = {"clean": ", unchanged", "repaired": ""}.get(result.outcome, "; do not deploy it")
        facts["Model"] = f"{destination}{notes}"
        if flags := as_flags(used, Preprocessing(used.shape)):
            facts["Use with"] = flags
    output.print_facts(**facts)
    raise SystemExit(EXIT_CODES[verdict])
