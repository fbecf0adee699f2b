"""The CW and EAD attacks: the smallest perturbation, in some norm, whose target leads by k logits.

Their authors weigh distance against the margin, and restart for each weight that a binary search tries. Here
one run searches for the distance itself: a bound tightens after a step that reaches k, and otherwise loosens.
"""

import torch
from torch import Tensor

from hasi.attacks.norms import Norm
from hasi.attacks.search import Step

FIRST_GROWTH = 1.12  # of the radius, each step, until the aim is first reached
SLACK = 1.2  # the radius waits for a perturbation that has not grown into it
FASTEST_SHRINK = 0.2


class Minimal:
    def __init__(self, norm: Norm) -> None:
        self._norm = norm
        self._radius: Tensor | None = None
        self._ever_reached = torch.tensor(False)

    def assess(self, step: Step) -> tuple[Tensor, Tensor]:
        return -step.margin, self._norm.size(step.delta.detach())

    def advance(self, step: Step, delta: Tensor, direction: Tensor) -> Tensor:
        first, largest = self._norm.radii(delta[0])
        self._ever_reached = self._ever_reached | step.reached
        if self._radius is None:
            self._radius = torch.full_like(step.aim, first)
        else:
            change = 0.01 + 0.06 * step.remaining
            surplus = (step.margin - step.aim) / (step.aim + 10)
            tighten = 1 - (change + surplus / 4).clamp(max=FASTEST_SHRINK)
            loosen = torch.where(self._ever_reached, 1 + change, FIRST_GROWTH)
            radius = self._radius * torch.where(step.reached, tighten, loosen)
            self._radius = radius.minimum((SLACK * self._norm.extent(delta)).clamp(first, largest))
        return self._norm.advance(delta, direction, 0.05 + 0.35 * step.remaining, self._radius)
