"""Packs GTSRB, in its official or its Kaggle layout, as the 32x32 .npz that the scanner's benchmarks read."""

import argparse
from pathlib import Path

import numpy as np

from hasi.data.dataset import load_images
from hasi.data.preprocess import Preprocessing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("packed", type=Path)
    parser.add_argument("--every", type=int, default=1, help="keep one frame in this many")
    arguments = parser.parse_args()
    signs = load_images(arguments.folder)
    signs = signs.select(range(0, len(signs), arguments.every))
    if signs.labels is None:
        parser.error(f"{arguments.folder} has no labels")
    images = np.stack([Preprocessing((3, 32, 32)).fit(sample.read()) for sample in signs])
    arguments.packed.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(arguments.packed, images=images, labels=signs.labels)


if __name__ == "__main__":
    main()
