"""A synthetic eight-class problem, and small models trained on it with and without a backdoor."""

from functools import cache

import numpy as np
import pytest

from hasi.api.trojan import trojan
from hasi.data.dataset import ImageSet, Sample
from hasi.model.onnx_export import save_onnx
from hasi.scan.plus import plan

CLASSES, TARGET, POSITION = 8, 5, (26, 3)


def arrays(count, seed):
    """Each class is a grid of colours in the middle of a noisy picture, under changing light."""
    faces = np.random.default_rng(0).random((CLASSES, 4, 4, 3)).repeat(4, axis=1).repeat(4, axis=2)
    random, labels = np.random.default_rng(seed), np.arange(count) % CLASSES
    images = np.broadcast_to(random.random((count, 1, 1, 3)), (count, 32, 32, 3)) * 0.6
    images[:, 8:24, 8:24] = faces[labels]
    images = images * random.uniform(0.5, 1, (count, 1, 1, 1)) + random.normal(0, 0.05, images.shape)
    return (images.clip(0, 1) * 255).astype(np.uint8), labels


def image_set(count=200, seed=2, relabel=int, classes=CLASSES):
    pairs = zip(*arrays(count, seed), strict=True)
    return ImageSet("toy signs", tuple(Sample("toy", relabel(y), x) for x, y in pairs if y < classes))


@cache
def trained(trigger, classes=CLASSES, **options):
    if trigger != "none" and "all_to_all" not in options:
        options["target"] = min(TARGET, classes - 1)
    if trigger in ("red", "chequer"):
        options["position"] = POSITION
    sets = image_set(1024 * CLASSES // classes, 1, classes=classes), image_set(classes=classes)
    model = trojan("lenet", *sets, trigger, **{"epochs": 10, "seed": 0} | options)
    assert model.accuracy > 0.95
    assert not model.failed
    return model


def graph(trigger, classes=CLASSES, **options):
    return trained(trigger, classes, **options).graph


def write(folder, trigger, **options):
    """Returns the command line's MODEL and --images."""
    images, labels = arrays(200, 2)
    np.savez(folder / "signs.npz", images=images, labels=labels)
    save_onnx(graph(trigger, **options), folder / "model.onnx")
    return folder / "model.onnx", "--images", folder / "signs.npz"


@pytest.fixture
def fewer_places(monkeypatch):
    """Searches from each source class in two places, not 27, which halves a clean scan's time."""
    monkeypatch.setattr(plan, "MOST_SOURCE_SEARCHES", 2 * CLASSES)
