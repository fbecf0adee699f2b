"""`hasi calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from hasi.cli import options
from hasi.cli.output import Output, progress_bar

NAMES_LAYERS_BELOW = 0.98  # agreement


@options.takes_model
def calibrate(
    model: options.ModelArgument,
    limits: options.Trust,
    images: options.Images,
    destination: Annotated[
        Path, typer.Option("--output", "-o", metavar="PROFILE", help="The file to write.")
    ],
    fpr: Annotated[
        float, typer.Option(metavar="RATE", help="Share of benign images that may be flagged.")
    ] = 0.05,
    methods: options.Methods = None,
    seed: options.Seed = None,
    json: options.Json = None,
) -> None:
    """Fit a model's int8 scales and detectors to benign images. Exits with 3 if that is unsound."""
    from hasi.data.dataset import load_images

    output = Output(json, destination, reads=(*model.files, images))
    benign, loaded = load_images(images), model.load()
    from hasi.api import calibrate as api  # after the quick checks, since it brings in PyTorch
    from hasi.detect.profile import profile_data

    with progress_bar() as progress:
        profile = api.calibrate(
            loaded, benign, fpr, methods=methods or (), seed=seed, limits=limits, progress=progress
        )
    profile.save(destination)
    notes = {"unused_labels": profile.unused_labels, "noisiest_layers": profile.noisiest_layers}
    output.write_json(profile_data(profile) | notes)
    copies = f" different ones of {len(benign)}" if profile.images < len(benign) else ""
    rate = f", for {fpr * 100:g}% false positives" if profile.detectors else ""
    facts, agreement = (
        {"Model": profile.model, "Images": f"{profile.images}{copies}{rate}"},
        profile.int8_agreement,
    )
    if profile.scores:
        unknown = f"unknown: {profile.unused_labels or 'no labels'}"
        facts["Accuracy"] = unknown if profile.accuracy is None else f"{profile.accuracy:.1%} in float"
        facts["Int8"] = f"gives the float model's label on {agreement:.1%} of them"
    else:
        facts["Int8"] = f"keeps {agreement:.2%} of the variance of the float model's output"
    if (agreement or 0) < NAMES_LAYERS_BELOW and profile.noisiest_layers:
        facts["Noisiest"] = profile.noisiest_layers
    output.print_facts(**facts, Profile=str(destination))
    if profile.detectors:
        rows = [[name, f"{found.limit:.3g}"] for name, found in profile.detectors.items()]
        output.print_table(["Method", ">Threshold"], rows)
