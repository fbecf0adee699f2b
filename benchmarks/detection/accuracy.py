"""Top-1 accuracy in float32 and in exact int8, with the zoo's own profiles.

Exits with 1 if int8 falls more than 1.5 points below float.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch

from hasi.api.deployment.profiles import deploy
from hasi.api.models import load_model
from hasi.data.dataset import ImageSet, load_images
from hasi.model.floating import FloatExecutor
from hasi.passes import run_one
from scheduler.hardware import Hardware
from scheduler.software import SoftwareBackend

ALLOWED_LOSS = 0.015


def predictions(name: str, images: ImageSet) -> np.ndarray:
    """(float or int8, images)."""
    model = load_model(name)
    floating, integer = FloatExecutor(model.graph), SoftwareBackend(deploy(model, Hardware())[0])
    found = []
    for sample in images:
        pixels = model.preprocessing.fit(sample.read())
        batch = torch.from_numpy(model.preprocessing.normalise(pixels[None]))
        found.append((int(floating(batch).argmax()), run_one(integer, pixels).prediction))
    return np.array(found).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="labelled ImageNet images; each subfolder is also shown apart"
    )
    parser.add_argument("--models", nargs="+", default=["vgg16", "resnet50", "resnet18"])
    arguments = parser.parse_args()
    images = load_images(arguments.data)
    if (labels := images.labels) is None:
        parser.error(f"{arguments.data} has no labels")
    folders = np.array([Path(sample.name).parent.name for sample in images])
    parts = {"all": np.ones(len(images), bool)} | {name: folders == name for name in np.unique(folders)}
    print("model     part       images   float    int8  same label")
    losses = []
    for name in arguments.models:
        found = predictions(name, images)
        for part, chosen in parts.items():
            floating, integer = (found == labels)[:, chosen].mean(axis=1)
            same = (found[0] == found[1])[chosen].mean()
            print(
                f"{name:9} {part:10} {chosen.sum():6} {floating:7.1%} {integer:7.1%} {same:11.1%}", flush=True
            )
        losses.append(np.mean(found[0] == labels) - np.mean(found[1] == labels))
    sys.exit(int(max(losses) > ALLOWED_LOSS))


if __name__ == "__main__":
    main()
