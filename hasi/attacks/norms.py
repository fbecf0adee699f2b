"""The distances that attacks minimise. A perturbation is (images, height, width, channels)."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

LEVEL = 1 / 255
FIRST_RMS, LARGEST_RMS = LEVEL / 2, 0.1  # of a perturbation whose L2 size is searched for
STRIDE_RMS = 2.5 * LEVEL  # a gradient says little about a longer step


def total(values: Tensor) -> Tensor:
    return values.sum((1, 2, 3))


def each(values: Tensor) -> Tensor:
    """Shapes one value for each image so that it scales a batch."""
    return values.view(-1, 1, 1, 1)


def l2(delta: Tensor) -> Tensor:
    return total(delta.square()).sqrt()


def unit(direction: Tensor) -> Tensor:
    return direction / each(l2(direction)).clamp(min=1e-30)


def stepped(delta: Tensor, direction: Tensor, pace: float, radius: Tensor) -> Tensor:
    return delta + unit(direction) * each(pace * radius.clamp(max=STRIDE_RMS * delta[0].numel() ** 0.5))


class Norm(Protocol):
    def radii(self, image: Tensor) -> tuple[float, float]:
        """Returns the radius that a search starts from, and the largest that it may reach."""

    def advance(self, delta: Tensor, direction: Tensor, pace: float, radius: Tensor) -> Tensor:
        """Steps `delta`, and projects it to within `radius`. A pace of 1 is as long as the radius."""

    def extent(self, delta: Tensor) -> Tensor:
        """Returns the radius that just holds `delta`."""

    def size(self, delta: Tensor) -> Tensor:
        """Returns the cost by which examples are ranked. The smaller is kept."""


@dataclass(frozen=True)
class ElasticNet:
    """The square root of `beta * L1 + L2 ** 2`: plain L2 when `beta` is 0."""

    beta: float = 0.0
    keeps_least_l1: bool = False  # EAD's L1 decision rule, as opposed to its EN rule

    def radii(self, image: Tensor) -> tuple[float, float]:
        return FIRST_RMS * image.numel() ** 0.5, LARGEST_RMS * image.numel() ** 0.5

    def advance(self, delta: Tensor, direction: Tensor, pace: float, radius: Tensor) -> Tensor:
        moved = stepped(delta, direction, pace, radius)
        if not self.beta:
            return moved * each(radius / l2(moved)).clamp(max=1)
        # The projection is the penalty's proximal step, a soft threshold and a shrink, at the right strength.
        magnitude, low, high = moved.abs(), torch.zeros_like(radius), torch.ones_like(radius)
        for _ in range(12):
            middle = (low + high) / 2
            outside = self.extent(self._shrunk(magnitude, middle)) > radius
            low, high = torch.where(outside, middle, low), torch.where(outside, high, middle)
        return self._shrunk(magnitude, high) * moved.sign()

    def extent(self, delta: Tensor) -> Tensor:
        magnitude = delta.abs()
        return total(magnitude * (magnitude + self.beta)).sqrt()

    def size(self, delta: Tensor) -> Tensor:
        return total(delta.abs()) if self.keeps_least_l1 else self.extent(delta)

    def _shrunk(self, magnitude: Tensor, strength: Tensor) -> Tensor:
        return (magnitude * each(1 - strength) - each(strength) * self.beta / 2).clamp(min=0)


class LargestChange:
    """The L-infinity norm."""

    def radii(self, image: Tensor) -> tuple[float, float]:
        return LEVEL / 2, 64 * LEVEL

    def advance(self, delta: Tensor, direction: Tensor, pace: float, radius: Tensor) -> Tensor:
        moved = delta + direction.sign() * each(pace * radius.clamp(min=2 * LEVEL))
        # Pixels change by whole levels. Between two levels, a fixed, evenly spread share may take the higher.
        places = torch.arange(delta[0].numel(), device=delta.device).view(delta.shape[1:])
        bound = (each(radius) / LEVEL + places * 157 % 257 / 257).floor() * LEVEL
        return moved.clamp(-bound, bound)

    def extent(self, delta: Tensor) -> Tensor:
        return delta.abs().amax((1, 2, 3))

    def size(self, delta: Tensor) -> Tensor:
        return self.extent(delta) + l2(delta) / delta[0].numel() ** 0.5  # the RMS breaks ties


class ChangedPixels:
    """The L0 norm. A pixel counts once, however many of its channels change."""

    def radii(self, image: Tensor) -> tuple[float, float]:
        pixels = image.shape[0] * image.shape[1]
        return max(1, pixels**0.5 * 2), pixels

    def advance(self, delta: Tensor, direction: Tensor, pace: float, radius: Tensor) -> Tensor:
        count = radius.round().clamp(min=1)
        steepest = l2(direction * _strongest(direction, count)).clamp(min=1e-30)
        moved = (delta + direction * each(pace * count.sqrt() / steepest)).clamp(-1, 1)
        return moved * _strongest(moved, count)

    def extent(self, delta: Tensor) -> Tensor:
        return (delta != 0).any(3).sum((1, 2)).float()

    size = extent


def _strongest(values: Tensor, count: Tensor) -> Tensor:
    """Returns a mask of the `count` pixels that change most in each image."""
    energy = values.square().sum(3, keepdim=True)
    order = energy.flatten(1).topk(int(count.max())).indices
    kept = torch.arange(order.shape[1], device=values.device) < count[:, None]
    return torch.zeros_like(energy).flatten(1).scatter(1, order, kept.float()).view(energy.shape)
