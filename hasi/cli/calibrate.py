"""`hasi calibrate`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from hasi.cli import options
from hasi.cli.output import Output, progress_bar


@options.takes_model
def calibrate(
    model: options.ModelArgument,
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
    """Fit a model's int8 ranges and its detectors to benign images."""
    from hasi.api import calibrate as api
    from hasi.data.dataset import load_images
    from hasi.detect.profile import save_profile

    output = Output(json, destination, reads=(*model.files, images))
    benign, loaded = load_images(images), model.load()
    with progress_bar() as progress:
        profile = api.calibrate(loaded, benign, fpr, methods=methods or (), seed=seed, progress=progress)
    save_profile(profile, destination)
    output.write_json(asdict(profile))
    copies = f" different ones of {len(benign)}" if profile.images < len(benign) else ""
    output.print_facts(
        Model=profile.model,
        Images=f"{profile.images}{copies}, for {fpr * 100:g}% false positives",
        Int8=f"gives the float model's label on {profile.int8_agreement:.1%} of them",
        Profile=str(destination),
    )
    output.print_table(
        ["Method", ">Threshold"], [[name, f"{found.limit:.3g}"] for name, found in profile.detectors.items()]
    )
    if not profile.suits_int8:
        print(
            f"warning: int8 changes the model's label on {1 - profile.int8_agreement:.0%} of these images, "
            "and the accelerator runs only int8. Check the preprocessing, and measure the accuracy of "
            "'hasi detect' on labelled images before you deploy this model.",
            file=sys.stderr,
        )
