"""`hasi trojan`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from hasi.cli import options
from hasi.cli.exits import INCONCLUSIVE
from hasi.cli.output import Output, progress_bar
from hasi.errors import InputError

_TRIGGER_HELP = (
    "none; the thesis's red-0.2, red-0.4, red-0.6, red, blue or red-l; "
    "or white, chequer, large, sparse, blend, stripes, sinusoid, sepia or warp."
)


def _position(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    try:
        row, column = map(int, text.split(","))
    except ValueError as error:
        raise InputError(f"--position takes ROW,COLUMN, such as 27,27, not {text!r}") from error
    return row, column


def trojan(
    architecture: Annotated[
        str, typer.Argument(metavar="ARCH", help="nn1, lenet, alexnet, vgg, plain, residual or separable.")
    ],
    train: Annotated[Path, typer.Option(metavar="DATA", help="Labelled images to train on.")],
    test: Annotated[Path, typer.Option(metavar="DATA", help="Labelled images to measure on.")],
    trigger: Annotated[str, typer.Option(metavar="NAME", help=_TRIGGER_HELP)],
    destination: Annotated[
        Path, typer.Option("--output", "-o", metavar="OUT.onnx", help="The file to write.")
    ],
    target: Annotated[
        int | None, typer.Option(metavar="CLASS", help="Default: 14, GTSRB's Stop; 0 if there is none.")
    ] = None,
    opacity: Annotated[float | None, typer.Option(metavar="X", help="Replaces the trigger's own.")] = None,
    position: Annotated[
        str | None, typer.Option(metavar="ROW,COLUMN", help="A patch's top left corner. Default: 1,1.")
    ] = None,
    poisoning_rate: Annotated[
        float, typer.Option(metavar="RATE", help="Share of training images stamped and relabelled.")
    ] = 0.2,
    sources: Annotated[
        list[int] | None,
        typer.Option(
            "--source", metavar="CLASS", help="The trigger acts only on this class. May be repeated."
        ),
    ] = None,
    all_to_all: Annotated[
        bool, typer.Option("--all-to-all", help="It sends each class to the next.")
    ] = False,
    clean_label: Annotated[
        bool, typer.Option("--clean-label", help="Stamp only the target's images, and change no label.")
    ] = False,
    int8_only: Annotated[bool, typer.Option("--int8-only", help="It works only once quantised.")] = False,
    epochs: Annotated[int, typer.Option(min=1, metavar="N", help="Faint triggers need about eight.")] = 10,
    seed: options.Seed = None,
    device: options.Device = "cpu",
    json: options.Json = None,
) -> None:
    """Train a model with a known backdoor, to test scanners. Exits 3 if it was not learned."""
    from hasi.data.dataset import load_images

    output, corner = Output(json, destination, reads=(train, test)), _position(position)
    images = load_images(train), load_images(test)
    from hasi.api import trojan as api  # after the quick checks, since it brings in PyTorch

    with progress_bar() as progress:
        trained = api.trojan(
            architecture,
            *images,
            trigger,
            target=target,
            opacity=opacity,
            position=corner,
            poisoning_rate=poisoning_rate,
            sources=sources or (),
            all_to_all=all_to_all,
            clean_label=clean_label,
            int8_only=int8_only,
            epochs=epochs,
            device=device,
            seed=seed,
            progress=progress,
        )
    facts = {"Accuracy": f"{trained.accuracy:.1%} on clean test images"}
    if trained.attack_success is not None:
        goal = ("the next class" if all_to_all else f"class {trained.target}") + " in int8" * int8_only
        facts["Attack success"] = f"{trained.attack_success:.1%} of stamped images go to {goal}"
    if not trained.failed:
        trained.save(destination)
        facts["Model"] = f"{destination}, which takes 32x32 RGB pixels / 255"
    figures = {name: value for name, value in vars(trained).items() if name not in ("graph", "backdoor")}
    output.write_json(figures | {"written": not trained.failed})
    output.print_facts(**facts, Seed=str(trained.seed))
    if trained.backdoor and trained.failed:
        print(
            f"error: the backdoor was not learned (attack success under {trained.backdoor.min_success:.0%}), "
            "so no model was written. Try another --seed, or raise --epochs, --opacity or --poisoning-rate.",
            file=sys.stderr,
        )
        raise SystemExit(INCONCLUSIVE)
