"""How long calibration takes, with and without the detectors, beside a float pass over the same photos."""

import argparse
from pathlib import Path
from time import perf_counter

import torch

import hasi
from hasi.model.floating import FloatExecutor

MOBILE = ("mobilenetv2", "mobilenetv3-small", "mobilenetv3-large", "efficientnet-b0")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--models", nargs="+", default=MOBILE)
    arguments = parser.parse_args()
    images = hasi.load_images(arguments.images)
    print(f"{len(images)} images, {torch.get_num_threads()} threads\n")
    print(
        "| Model | A float pass, s | Scales alone, s | Ratio | With every detector, s | Ratio |\n"
        + "| --- " * 6
        + "|"
    )
    for name in arguments.models:
        model, started = hasi.load_model(name), perf_counter()
        executor = FloatExecutor(model.graph)
        for sample in images:
            executor(torch.from_numpy(model.preprocessing(sample.read()))[None])
        float_s, cells = perf_counter() - started, ""
        for methods in (["none"], []):
            started = perf_counter()
            hasi.calibrate(model, images, methods=methods, seed=0)
            seconds = perf_counter() - started
            cells += f" {seconds:.0f} | {seconds / float_s:.1f} |"
        print(f"| `{name}` | {float_s:.1f} |{cells}", flush=True)


if __name__ == "__main__":
    main()
