"""The clean pictures that a scan works with."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from hasi.data.dataset import ImageSet
from hasi.errors import InputError
from hasi.scan.augmentation import varied

MIN_IMAGES = 8

_MAX_SAMPLE_VALUES = 2**25
_VARY_BELOW = 128  # pictures; a trigger would otherwise fit these few rather than the model


def sample_size(shape: tuple[int, ...], wanted: int) -> int:
    """How many pictures of this shape to keep in memory."""
    return min(wanted, max(MIN_IMAGES, _MAX_SAMPLE_VALUES // prod(shape)))


def labels_within(images: ImageSet, classes: int) -> NDArray[np.int64] | None:
    if (labels := images.labels) is not None and labels.max() >= classes:
        raise InputError(f"{images.name} has label {labels.max()}, but the model has {classes} classes")
    return labels


def balanced_order(labels: NDArray[np.int64], seed: int) -> NDArray[np.int64]:
    """A random order that takes one image of each class before a second of any."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    turn = np.empty(len(labels), np.int64)
    turn[by_class] = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return shuffled[np.argsort(turn[shuffled], kind="stable")]


@dataclass(frozen=True, eq=False)
class Pictures:
    pixels: Tensor  # (count, channels, height, width), 0 to 1
    labels: Tensor
    predictions: Tensor

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, rows: Tensor | slice) -> "Pictures":
        return Pictures(self.pixels[rows], self.labels[rows], self.predictions[rows])

    def outside(self, targets: Tensor) -> Tensor:
        """(targets, pictures): whether the picture is neither labelled nor classified as the target."""
        return (self.labels != targets[:, None]) & (self.predictions != targets[:, None])

    def split(self, by_class: bool = False) -> tuple["Pictures", "Pictures"]:
        """Returns pictures to optimise on, and every fourth held out: of each class, or else as they come."""
        places = torch.arange(len(self), device=self.labels.device)
        if by_class:  # each class starts its count elsewhere, so that classes of one picture are split too
            same = self.labels == self.labels[:, None]
            places = same.tril(-1).sum(1) + same.int().argmax(1)
        held_out = places % 4 == 3
        return self[~held_out], self[held_out]

    def balanced(self) -> "Pictures":
        """Returns about as many pictures, with the classes taking turns. A small class's are repeated."""
        classes = [(self.predictions == label).nonzero()[:, 0] for label in self.predictions.unique()]
        turns = torch.arange(len(self) // len(classes), device=self.labels.device)
        return self[torch.stack([rows[turns % len(rows)] for rows in classes], 1).flatten()]

    def draws_from(self, sources: Tensor, size: int, seed: int) -> Iterator["Pictures"]:
        """Yields endless random batches of (sources, size) pictures, each row from its own class."""
        random, order = torch.Generator().manual_seed(seed), self.predictions.argsort(stable=True)
        first = torch.searchsorted(self.predictions[order], sources)[:, None]
        counts = (self.predictions == sources[:, None]).sum(1, keepdim=True)
        while True:
            shares = torch.rand(size, generator=random).to(order.device, non_blocking=True)
            batch = self[order[first + (shares * counts).long()]]
            pixels = varied(batch.pixels.flatten(0, 1), random, min(self.pixels.shape[2:]) // 16, 0.2)
            yield Pictures(pixels.view_as(batch.pixels), batch.labels, batch.predictions)

    def draws(self, size: int, seed: int) -> Iterator["Pictures"]:
        """Endless random batches. From a small set, they are shifted and relit a little."""
        random = torch.Generator().manual_seed(seed)
        height, width = self.pixels.shape[2:]
        reach = min(height, width) // 16
        while True:
            rows = torch.randint(len(self), (size,), generator=random)
            batch = self[rows.to(self.pixels.device, non_blocking=True)]
            if len(self) < _VARY_BELOW:
                padded = functional.pad(batch.pixels, [reach] * 4, "replicate")
                corners = torch.randint(2 * reach + 1, (size, 2), generator=random).tolist()
                shifted = [
                    p[:, y : y + height, x : x + width] for p, (y, x) in zip(padded, corners, strict=True)
                ]
                gain = 0.7 + 0.6 * torch.rand(size, 1, 1, 1, generator=random).to(padded.device)
                batch = Pictures((torch.stack(shifted) * gain).clamp(0, 1), batch.labels, batch.predictions)
            yield batch
