"""`hasi calibrate`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from hasi.cli import options
from hasi.cli.output import Output, progress_bar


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
    """Fit a model's int8 ranges and detectors to benign images. Exits with 3 if that is unsound."""
    from hasi.data.dataset import load_images

    output = Output(json, destination, reads=(*model.files, images))
    benign, loaded = load_images(images), model.load()
    from hasi.api import calibrate as api  # after the quick checks, since it brings in PyTorch

    with progress_bar() as progress:
        profile = api.calibrate(
            loaded, benign, fpr, methods=methods or (), seed=seed, limits=limits, progress=progress
        )
    profile.save(destination)
    output.write_json(asdict(profile))
    copies = f" different ones of {len(benign)}" if profile.images < len(benign) else ""
    output.print_facts(
        Model=profile.model,
        Images=f"{profile.images}{copies}, for {fpr * 100:g}% false positives",
        Accuracy=f"{profile.accuracy:.1%} in float"
        if profile.accuracy is not None
        else f"unknown: {profile.unused_labels or 'no labels'}",
        Int8=f"gives the float model's label on {profile.int8_agreement:.1%} of them",
        Profile=str(destination),
    )
    output.print_table(
        ["Method", ">Threshold"], [[name, f"{found.limit:.3g}"] for name, found in profile.detectors.items()]
    )
