"""`hasi infer`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from hasi.cli import options
from hasi.cli.output import Output, progress_bar

DATA_HELP = f"{options.DATA_HELP} Or an .npz with a float array named after each of the model's inputs."


@options.takes_model
def infer(
    model: options.ModelArgument,
    data: Annotated[list[Path], typer.Argument(metavar="DATA...", help=DATA_HELP)],
    file: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.npz", help="Where the outputs go.")],
    backend: options.Backend = "software",
    hardware: options.BundleHardware = None,
    bitstream: options.Bitstream = Path("dyscnn.bit"),
    profile: options.Profile = None,
    json: options.Json = None,
) -> None:
    """Run any model in int8, with no detector, and write a float array for each of its outputs.

    Each array has the model's own name and layout, with images first. MODEL may also be a folder from
    'hasi compile'. Without a profile, the int8 ranges are measured on DATA.
    """
    from hasi.api import infer as api
    from hasi.data.dataset import load_images
    from scheduler.hardware_file import load_hardware

    output = Output(json, file, reads=(*model.files, *data, hardware, profile, bitstream))
    images, design = load_images(*data), load_hardware(hardware) if hardware else None
    loaded = model.load_model_or_bundle()
    with progress_bar() as progress:
        result = api.infer(
            loaded,
            images,
            backend=backend,
            hardware=design,
            profile=profile,
            bitstream=bitstream,
            progress=progress,
        )
    result.save(file)
    output.write_json(
        {
            "file": str(file),
            "backend": backend,
            "calibrated": result.calibrated,
            "images": result.files,
            "outputs": [{"name": name, "shape": array.shape} for name, array in result.items()],
            "host_ops": [{"name": name, "op": kind} for name, kind in result.host_ops],
        }
    )
    output.print_table(
        ["Output", ">Shape"], [[name, "x".join(map(str, a.shape))] for name, a in result.items()]
    )
    kinds = Counter(kind for _, kind in result.host_ops)
    output.print_facts(
        Ranges="from the profile"
        if result.calibrated
        else "measured on this data, as there is no profile; 'hasi calibrate' fixes them",
        Host=", ".join(f"{count} {kind}" for kind, count in kinds.items()) or "no layers",
        File=str(file),
    )
