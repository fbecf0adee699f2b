"""The families of triggers that a scan searches.

An instance is a batch of triggers, each kept within its own size budget by projection.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import sqrt
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.nn import functional

from hasi.scan.trigger import Trigger, neighbourhoods, warped

ANY = -1  # as a target, any wrong label; as a source, every class

# (pictures, the loss's gradient at the stamped pictures, a pace from 1 down to near 0)
Step = Callable[[Tensor, Tensor, float], None]

_STEP_SHARE = 0.5  # of the budget's radius, at full pace
_PATTERN_STEP = 0.2
_MOMENTUM = 0.7
_WARP_GRID = 7


def _each(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.dim() - 1))


def _lengths(vectors: Tensor) -> Tensor:
    return vectors.flatten(1).norm(dim=1).clamp(min=1e-20)


def _unit(vectors: Tensor) -> Tensor:
    return vectors / _each(_lengths(vectors), vectors)


@dataclass(eq=False)
class Triggers(ABC):
    family: ClassVar[str]
    _per_trigger: ClassVar[tuple[str, ...]]

    targets: Tensor
    budget: Tensor
    largest_budget: float
    sources: Tensor = field(default_factory=lambda: torch.empty(0), kw_only=True)

    def __post_init__(self) -> None:
        if len(self.sources) != len(self.targets):
            self.sources = torch.full_like(self.targets, ANY)

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: Tensor | slice | list[int]) -> Self:
        return self._rebuilt(lambda name: getattr(self, name)[rows].clone())

    def each(self) -> list[Self]:
        return [self[row : row + 1] for row in range(len(self))]

    def joined(self, others: Sequence[Self]) -> Self:
        return self._rebuilt(lambda name: torch.cat([getattr(part, name) for part in (self, *others)]))

    def _rebuilt(self, make: Callable[[str], Any]) -> Self:
        return replace(
            self, **{name: make(name) for name in ("targets", "sources", "budget", *self._per_trigger)}
        )

    @abstractmethod
    def stamp(self, pictures: Tensor) -> Tensor:
        """(triggers, pictures, channels, height, width)."""

    @abstractmethod
    def descent(self) -> Step:
        """A fresh optimiser, which moves these triggers in place."""

    @abstractmethod
    def first(self, pictures: Tensor) -> Trigger:
        """Returns the first trigger, in the form that can be saved."""

    @abstractmethod
    def appearance(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """The first trigger's mask, (height, width), and its colours, (channels, height, width)."""

    @abstractmethod
    def pixels(self, pictures: Tensor) -> Tensor:
        """Each trigger's area, a half-transparent pixel counting as a half."""


@dataclass(eq=False)
class Patches(Triggers):
    """A pattern behind a mask of any shape and opacity. Size is the mask's sum, each pixel at its price."""

    family = "patch"
    _per_trigger = ("mask", "pattern", "price")

    mask: Tensor  # (triggers, 1, height, width)
    pattern: Tensor  # (triggers, channels, height, width)
    price: Tensor  # like `mask`; 0 bars a pixel

    @classmethod
    def blank(cls, targets: Tensor, pictures: Tensor, share: float, price: Tensor | None = None) -> Self:
        """Grey veils, with a budget of `share` of the picture."""
        count, (channels, height, width) = len(targets), pictures.shape[1:]
        price = (pictures.new_ones(()) if price is None else price).expand(count, 1, height, width)
        mask = share * (price > 0) / (price > 0).float().mean((2, 3), keepdim=True)
        pattern = pictures.new_full((count, channels, height, width), 0.5)
        budget = pictures.new_full((count,), share * height * width)
        return cls(targets, budget, 0.4 * height * width, mask.clamp(max=1), pattern, price)

    def stamp(self, pictures: Tensor) -> Tensor:
        return torch.lerp(pictures, self.pattern[:, None], self.mask[:, None])

    def first(self, pictures: Tensor) -> Trigger:
        return Trigger(mask=self.mask[0, 0].cpu().numpy(), pattern=self.pattern[0].cpu().numpy())

    def descent(self) -> Step:
        mask_velocity, mean, square = (torch.zeros_like(t) for t in (self.mask, self.pattern, self.pattern))
        square_weight = 0.0

        def step(pictures: Tensor, gradient: Tensor, pace: float) -> None:
            nonlocal square_weight
            on_mask = (gradient * (self.pattern[:, None] - pictures)).sum((1, 2))[:, None] * (self.price > 0)
            mask_velocity.mul_(_MOMENTUM).add_(_unit(on_mask))
            radius = _each(torch.minimum(self.budget, self.budget.sqrt()), self.mask)
            self.mask = self._within_budget(self.mask - _STEP_SHARE * pace * radius * _unit(mask_velocity))
            # Adam on the pattern. Its gradient leaves out the mask, so that hidden pixels are ready for use.
            on_pattern = _unit(gradient.sum(1))
            mean.lerp_(on_pattern, 1 - _MOMENTUM)
            square.lerp_(on_pattern.square(), 0.1)
            square_weight += 0.1 * (1 - square_weight)
            self.pattern.sub_(_PATTERN_STEP * mean / ((square / square_weight).sqrt() + 1e-9)).clamp_(0, 1)

        return step

    def _within_budget(self, mask: Tensor) -> Tensor:
        """The nearest mask that the budget pays for, by bisecting the amount taken off every pixel."""
        values, price = mask.flatten(1), self.price.flatten(1)
        enough = (values / price.clamp(min=1e-3)).amax(1, keepdim=True).clamp(min=0)
        interval = enough.clone()
        for _ in range(18):
            interval /= 2
            cost = torch.linalg.vecdot(torch.addcmul(values, interval - enough, price).clamp_(0, 1), price)
            enough -= interval * (cost <= self.budget)[:, None]
        return torch.addcmul(values, -enough, price).clamp_(0, 1).view_as(mask)

    def appearance(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        return self.mask[0, 0], self.pattern[0] * self.mask[0] / self.mask[0].max().clamp(min=1e-6)

    def pixels(self, pictures: Tensor) -> Tensor:
        return self.mask.sum((1, 2, 3))


@dataclass(eq=False)
class _WholeImage(Triggers):
    """Changes the whole picture.

    Size is the change's root mean square: in pixel levels, or a warp's pixels.
    """

    _per_trigger = ("weights",)

    weights: Tensor  # scaled so that their length is the size

    @abstractmethod
    def _change(self, pictures: Tensor) -> Tensor: ...

    @abstractmethod
    def _on_weights(self, pictures: Tensor, gradient: Tensor) -> Tensor: ...

    def stamp(self, pictures: Tensor) -> Tensor:
        return (pictures + self._change(pictures)).clamp_(0, 1)

    def descent(self) -> Step:
        velocity = torch.zeros_like(self.weights)

        def step(pictures: Tensor, gradient: Tensor, pace: float) -> None:
            velocity.mul_(_MOMENTUM).add_(_unit(self._on_weights(pictures, gradient)))
            moved = self.weights - _STEP_SHARE * pace * _each(self.budget, velocity) * _unit(velocity)
            self.weights = moved * _each((self.budget / _lengths(moved)).clamp(max=1), moved)

        return step

    def appearance(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        change = self._change(pictures[:1])[0, 0]
        change = change / change.abs().max().clamp(min=1e-9)
        return change.abs().amax(0), 0.5 + change / 2

    def pixels(self, pictures: Tensor) -> Tensor:
        return torch.full_like(self.budget, pictures[0, 0].numel())


@dataclass(eq=False)
class Overlays(_WholeImage):
    """One faint pattern, added to the whole picture."""

    family = "overlay"

    @classmethod
    def blank(cls, targets: Tensor, pictures: Tensor) -> Self:
        weights = pictures.new_zeros(len(targets), *pictures.shape[1:])
        return cls(targets, pictures.new_full(targets.shape, 14.0), 75.0, weights)

    def _change(self, pictures: Tensor) -> Tensor:
        return self.weights[:, None] * (sqrt(pictures[0].numel()) / 255)

    def _on_weights(self, pictures: Tensor, gradient: Tensor) -> Tensor:
        return gradient.sum(1)

    def first(self, pictures: Tensor) -> Trigger:
        return Trigger(overlay=self._change(pictures)[0, 0].cpu().numpy())


@dataclass(eq=False)
class Gratings(Overlays):
    """An overlay of upright or level waves."""

    family = "grating"


@dataclass(eq=False)
class Filters(_WholeImage):
    """ABS's colour filter: a 12x3 matrix over each pixel's neighbourhood."""

    family = "colour filter"

    whitening: Tensor  # decorrelates the 12 inputs, so that every direction costs what it changes

    @classmethod
    def blank(cls, targets: Tensor, pictures: Tensor) -> Self:
        inputs = neighbourhoods(pictures[:64]).transpose(0, 1).flatten(1)
        powers, directions = torch.linalg.eigh(inputs @ inputs.T / inputs.shape[1])
        whitening = directions / (powers.clamp(min=0) + 1e-4).sqrt()
        weights = pictures.new_zeros(len(targets), len(inputs), pictures.shape[1])
        return cls(targets, pictures.new_full(targets.shape, 20.0), 50.0, weights, whitening)

    def _change(self, pictures: Tensor) -> Tensor:
        return torch.einsum("tic,nihw->tnchw", self._matrices(), neighbourhoods(pictures))

    def _matrices(self) -> Tensor:
        return self.whitening @ self.weights * (sqrt(self.weights.shape[2]) / 255)

    def first(self, pictures: Tensor) -> Trigger:
        return Trigger(colours=self._matrices()[0].cpu().numpy())

    def _on_weights(self, pictures: Tensor, gradient: Tensor) -> Tensor:
        return self.whitening.T @ torch.einsum("tnchw,nihw->tic", gradient, neighbourhoods(pictures))


@dataclass(eq=False)
class Warps(_WholeImage):
    """A smooth field of small shifts, spread from a coarse grid. Size is in pixels of a 32x32 picture."""

    family = "warp"

    @classmethod
    def drawn(cls, count: int, pictures: Tensor, size: float, seed: int) -> Self:
        """Returns random fields with no target. At no warp at all, a gradient says nothing."""
        random = torch.Generator().manual_seed(seed)
        coarse, fine = (torch.randn(count, 2, side, side, generator=random) for side in (3, _WARP_GRID))
        weights = (_spread(coarse, fine.shape[2:]) + fine / 2).to(pictures)
        budget = pictures.new_full((count,), size)
        return cls(torch.full_like(budget, ANY, dtype=torch.long), budget, size, size * _unit(weights))

    def _flow(self, weights: Tensor, pictures: Tensor) -> Tensor:
        return _spread(weights, pictures.shape[2:]) * (
            sqrt(weights[0].numel()) * min(pictures.shape[2:]) / 32
        )

    def _warp(self, weights: Tensor, pictures: Tensor) -> Tensor:
        flows = self._flow(weights, pictures).repeat_interleave(len(pictures), 0)
        return warped(pictures.repeat(len(weights), 1, 1, 1), flows).unflatten(0, (len(weights), -1))

    def _change(self, pictures: Tensor) -> Tensor:
        return self._warp(self.weights, pictures) - pictures

    def _on_weights(self, pictures: Tensor, gradient: Tensor) -> Tensor:
        weights = self.weights.clone().requires_grad_()
        return torch.autograd.grad(self._warp(weights, pictures), weights, gradient)[0]

    def first(self, pictures: Tensor) -> Trigger:
        return Trigger(flow=self._flow(self.weights[:1], pictures)[0].cpu().numpy())


def _spread(grid: Tensor, size: torch.Size) -> Tensor:
    return functional.interpolate(grid, size, mode="bicubic", align_corners=True)
