"""A twelve-class problem of 8 x 8 patterns, with a small model that gets it right."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from hasi.model import ops
from hasi.model.floating import FloatExecutor
from hasi.model.graph import Node
from hasi.model.onnx_export import save_onnx
from tests.float_graphs import RELU, chain, conv

NAMES = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "ibis", "jay", "kiwi", "lynx"]
SHAPE = (3, 8, 8)


def arrays(count=48, seed=0):
    faces = np.random.default_rng(99).random((len(NAMES), 8, 8, 3))
    labels = np.arange(count) % len(NAMES)
    clutter = np.random.default_rng(seed).random((count, 8, 8, 3))
    return np.uint8(255 * (0.6 * faces[labels] + 0.4 * clutter)), labels


@cache
def graph(sees_green=True):
    """Two random convolutions, and a last layer fitted by least squares."""
    rng = np.random.default_rng(0)
    body = {
        "first": conv(rng, 8, 3),
        "relu1": RELU,
        "second": conv(rng, 4, 8),
        "relu2": RELU,
        "flat": ops.Flatten(),
    }
    body["first"].weight[:, 1] *= sees_green
    images, labels = arrays(600, seed=1)
    features = FloatExecutor(chain(SHAPE, **body))(torch.tensor(images).permute(0, 3, 1, 2) / 255).numpy()
    centred = features - features.mean(0)
    weight = np.linalg.solve(centred.T @ centred + 5 * np.eye(256), centred.T @ (8 * np.eye(12)[labels])).T
    return chain(SHAPE, **body, fc=ops.Linear(np.float32(weight), np.float32(-weight @ features.mean(0))))


def edited(name, source=None, **fields):
    """The model, with other values in one of its operations."""
    source = source or graph()
    return replace(
        source,
        nodes=tuple(replace(n, op=replace(n.op, **fields)) if n.name == name else n for n in source.nodes),
    )


def with_outputs(rows):
    """The model, whose outputs are those combinations of its own."""
    last, rows = graph().nodes[-1].op, np.float32(rows)
    return edited("fc", weight=rows @ last.weight, bias=rows @ last.bias)


def followed_by(source, **operations):
    for name, op in operations.items():
        source = replace(source, nodes=(*source.nodes, Node(name, op, (source.output,))))
    return source


def write_images(folder, place, count=48, seed=0):
    """Saves each image where `place(index, label)` says, unless that is None."""
    for index, (pixels, label) in enumerate(zip(*arrays(count, seed), strict=True)):
        if name := place(index, label):
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(Path(folder, name))


def write_all():
    """Puts net.onnx, images.npz and names.txt in the working folder."""
    save_onnx(graph(), "net.onnx")
    images, labels = arrays()
    np.savez("images.npz", images=images, labels=labels)
    Path("names.txt").write_text("\n".join(NAMES))
