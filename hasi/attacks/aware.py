"""The paper's HASI-aware attack: make the output look like that of a benign image of the target class."""

import torch
from torch import Tensor

from hasi.attacks.norms import FIRST_RMS, l2, stepped, total
from hasi.attacks.search import Step

WEIGHT_CHANGE = 1.25


class Aware:
    """Descends `c * f + beta * L1(logits - guide) + L2(delta) ** 2`, where c grows until f reaches 0.

    The paper writes probabilities for the logits. Their L1 distance is at most 2, so its betas could not move
    the optimum, let alone by the distortions that it reports.
    """

    def __init__(self, guides: Tensor, beta: float) -> None:
        self._guides, self._beta = guides, beta
        self._weight = torch.ones_like(guides[:, 0])  # c

    def assess(self, step: Step) -> tuple[Tensor, Tensor]:
        cost = self._beta * (step.logits - self._guides).abs().sum(1) + total(step.delta.square())
        return cost - self._weight * step.margin * ~step.reached, cost.detach()

    def advance(self, step: Step, delta: Tensor, direction: Tensor) -> Tensor:
        self._weight = (self._weight * torch.where(step.reached, 1 / WEIGHT_CHANGE, WEIGHT_CHANGE)).clamp(
            max=1e6
        )
        reach = l2(delta).clamp(min=FIRST_RMS * delta[0].numel() ** 0.5)
        return stepped(delta, direction, 0.05 + 0.35 * step.remaining, reach)
