"""The benchmark's classification tasks, each as images to train on, to scan with, and to measure on."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

SCAN_IMAGES, TEST_IMAGES = 1000, 2000

Arrays = tuple[np.ndarray, np.ndarray]  # uint8 images and labels


@dataclass(frozen=True)
class Task:
    train: Arrays
    scan: Arrays
    test: Arrays  # shares no image with the other two


@cache
def _stored(path: Path) -> Arrays:
    with np.load(path) as data:
        return data["images"], data["labels"].astype(np.int64)


@cache
def _digits() -> Arrays:
    """Returns scikit-learn's 8x8 digits (Alpaydin and Kaynak, 1998) in a 32x32 frame, with a little noise."""
    digits, random = load_digits(), np.random.default_rng(0)
    larger = [
        Image.fromarray(image * 14).resize((26, 26), Image.Resampling.BICUBIC) for image in digits.images
    ]
    images = np.pad(np.stack(larger), ((0, 0), (3, 3), (3, 3)))[..., None] + 15
    images = images + random.normal(0, 5, (*images.shape[:3], 3))
    order = random.permutation(len(images))
    return images.clip(0, 255).astype(np.uint8)[order], digits.target[order]


def _crops(folder: Path, classes: list[int], count: int, seed: int) -> Arrays:
    """Returns 224x224 crops. Class k is cut from the photos 4k to 4k + 3 of the folder."""
    files, random, crops = sorted(folder.glob("*.[jJ][pP]*[gG]")), np.random.default_rng(seed), []
    labels = np.arange(count) % len(classes)
    for label in labels:
        with Image.open(files[4 * classes[label] + random.integers(4)]) as photo:
            side = random.uniform(0.5, 1) * min(photo.size)
            left, top = (random.uniform(0, length - side) for length in photo.size)
            box = left, top, left + side, top + side
            crops.append(np.asarray(photo.convert("RGB").resize((224, 224), Image.Resampling.BILINEAR, box)))
    return np.stack(crops), labels


def _among(arrays: Arrays, classes: list[int]) -> Arrays:
    images, labels = arrays
    kept = np.isin(labels, classes)
    return images[kept], np.searchsorted(classes, labels[kept])


def _rows(arrays: Arrays, rows: np.ndarray | slice) -> Arrays:
    return arrays[0][rows], arrays[1][rows]


def task(folder: Path, dataset: str, classes: list[int]) -> Task:
    """Returns the task of telling apart these classes, in rising order, of `signs`, `digits` or `photos`."""
    if dataset == "photos":
        return Task(*(_crops(folder, classes, count, seed) for seed, count in enumerate((1000, 300, 200))))
    if dataset == "digits":
        train, others = (_among(_rows(_digits(), part), classes) for part in (slice(1000), slice(1000, None)))
    else:
        train, others = (_among(_stored(folder / f"{part}.npz"), classes) for part in ("train", "test"))
    order = np.random.default_rng(0).permutation(len(others[1]))
    given = min(SCAN_IMAGES, len(order) * 3 // 5)
    return Task(train, _rows(others, order[:given]), _rows(others, order[given:][:TEST_IMAGES]))
