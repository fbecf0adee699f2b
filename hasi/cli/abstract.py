"""`hasi abstract`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from hasi.cli import options
from hasi.cli.output import Output, progress_bar


@options.takes_model
def abstract(
    model: options.ModelArgument,
    images: options.Images,
    min_accuracy: Annotated[float, typer.Option(metavar="A", help="The accuracy to keep, from 0 to 1.")],
    destination: Annotated[
        Path, typer.Option("--output", "-o", metavar="OUT.onnx", help="The file to write.")
    ],
    convolutions: Annotated[
        str,
        typer.Option(
            metavar="filters|dense|keep",
            help="Merge whole filters, convert to fully connected layers first, or leave them alone.",
        ),
    ] = "filters",
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="For k-means and the sample.")
    ] = 0,
    json: options.Json = None,
) -> None:
    """Merge neurons that behave alike, with DeepAbstract."""
    from hasi.data.dataset import load_images

    output = Output(json, destination, reads=(*model.files, images))
    labelled, loaded = load_images(images), model.load()
    from hasi.api import abstract as api  # after the quick checks, since it brings in PyTorch
    from hasi.data.preprocess import Preprocessing, as_flags

    with progress_bar() as progress:
        result = api.abstract(loaded, labelled, min_accuracy, convolutions, seed=seed, progress=progress)
    result.save(destination)
    figures = {name: value for name, value in vars(result).items() if name != "graph"}
    layers = list(map(asdict, result.layers))
    flags = as_flags(loaded.preprocessing, Preprocessing(loaded.preprocessing.shape))  # ONNX cannot hold them
    output.write_json(figures | {"layers": layers, "preprocessing": asdict(loaded.preprocessing)})
    rows = [(layer.name, f"{layer.before:,}", f"{layer.after:,}") for layer in result.layers]
    output.print_table(("Layer", ">Neurons", ">Kept"), rows)
    output.print_facts(
        Parameters=f"{result.parameters:,}, from {result.original_parameters:,}",
        Accuracy=f"{result.accuracy:.1%}, from {result.original_accuracy:.1%}, "
        f"on the {result.images:,} images of the search\n"
        f"{result.held_out_accuracy:.1%}, from {result.held_out_original_accuracy:.1%}, "
        f"on {result.held_out_images:,} held-out images",
        Model=f"{destination}, which needs {flags}" if flags else str(destination),
    )
