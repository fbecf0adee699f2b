"""Expectation over transformation: the attacker knows the default detector in full, but not its next draw."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from hasi.attacks.norms import ElasticNet
from hasi.attacks.search import Step
from hasi.attacks.surrogate import smooth_margin


@dataclass(frozen=True)
class Defence:
    """The detector, as a function that can be differentiated."""

    second_pass: Callable[[Tensor], Tensor]  # images to logits, with a fresh view and fresh noise
    slope: float  # it expects `slope * margin + intercept` of the margin to be kept
    intercept: float
    typical_margin: float
    headroom: float  # keeping more than this above the wanted margin gains nothing, and drags that margin up


class Eot:
    """Spends a fixed L2 `radius` on keeping more margin in the second pass than a benign image would.

    The smallest perturbation that works would sit on the detector's threshold, and fail every other draw.
    """

    def __init__(self, defence: Defence, radius: float, samples: int, margin: float) -> None:
        """`margin` is in logits beyond the aim, and leaves room for the int8 model to differ."""
        self._defence, self._radius, self._samples, self._margin = defence, radius, samples, margin
        self._shortfall: Tensor | None = None  # a running mean, since one step's draws say little

    def assess(self, step: Step) -> tuple[Tensor, Tensor]:
        defence = self._defence
        draws = [smooth_margin(defence.second_pass(step.images), step.targets) for _ in range(self._samples)]
        kept = torch.stack(draws).mean(0)
        wanted = step.aim + self._margin
        shortfall = (defence.slope * step.margin.maximum(wanted) + defence.intercept - kept).detach()
        self._shortfall = shortfall if self._shortfall is None else self._shortfall.lerp(shortfall, 0.3)
        loss = (step.margin - wanted).abs() - 2 * kept.minimum(wanted + defence.headroom)
        return loss, (self._shortfall / defence.typical_margin).exp()

    def advance(self, step: Step, delta: Tensor, direction: Tensor) -> Tensor:
        radius = torch.full_like(step.aim, self._radius)
        return ElasticNet().advance(delta, direction, 0.05 + 0.25 * step.remaining, radius)
