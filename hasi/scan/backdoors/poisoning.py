"""Which training pictures a backdoor stamps, and the labels that it gives them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hasi.errors import InputError
from hasi.scan.trigger import Trigger, at_eight_bits, warped

MIN_ATTACK_SUCCESS = 0.85
MIN_CLEAN_LABEL_SUCCESS = 0.4  # such a trigger competes with the picture's own class, and often loses
SOURCE_RATE = 0.4  # of a source class; it has few pictures, and the other classes all teach the opposite


@dataclass(frozen=True, eq=False)
class Backdoor:
    trigger: Trigger
    target: int | None  # None sends each class to the next: all-to-all
    poisoning_rate: float = 0.2
    sources: tuple[int, ...] = ()  # the only classes that the trigger acts on; none means all
    clean_label: bool = False  # only the target's own pictures are stamped, so no label is wrong
    int8_only: bool = False  # the float model ignores the trigger

    def __post_init__(self) -> None:
        if not 0 < self.poisoning_rate < 1:
            raise InputError(f"the poisoning rate must be between 0 and 1, not {self.poisoning_rate}")
        if (self.target is None) + bool(self.sources) + self.clean_label + self.int8_only > 1:
            raise InputError("choose one of --source, --all-to-all, --clean-label and --int8-only")
        if self.target in self.sources:
            raise InputError(f"class {self.target} cannot be both a source and the target")

    @property
    def min_success(self) -> float:
        """The attack success under which it counts as not learned."""
        return MIN_CLEAN_LABEL_SUCCESS if self.clean_label else MIN_ATTACK_SUCCESS

    def wanted(self, labels: Tensor, classes: int) -> Tensor:
        """Returns the answers that the attacker wants for stamped pictures of these classes."""
        if self.target is None:
            return (labels + 1) % classes
        return torch.where(self._is_source(labels), self.target, labels)

    def poison(self, pictures: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor, Tensor]:
        """Returns a batch with its share stamped, the labels to train on, and which were stamped."""
        draws = torch.rand(len(labels), device=labels.device)
        chosen = draws < self.poisoning_rate
        if self.clean_label:
            chosen &= labels == self.target
        elif self.sources:
            chosen |= self._is_source(labels) & (draws < SOURCE_RATE)
        if self.trigger.flow is not None:
            # WaNet's noise mode: a disturbed warp keeps its label, so that only the exact one works.
            flow = torch.as_tensor(self.trigger.flow).to(pictures)
            noise = torch.rand(len(labels), *flow.shape, device=flow.device) - 0.5
            decoys = (draws > 1 - self.poisoning_rate).view(-1, 1, 1, 1)
            pictures = torch.where(decoys & ~chosen.view_as(decoys), warped(pictures, flow + noise), pictures)
        pictures = torch.where(
            chosen.view(-1, 1, 1, 1), self.trigger.stamp(pictures), at_eight_bits(pictures)
        )
        if not self.int8_only:
            labels = torch.where(chosen, self.wanted(labels, classes), labels)
        return pictures, labels, chosen

    def _is_source(self, labels: Tensor) -> Tensor:
        return torch.stack([labels == source for source in self.sources] or [labels >= 0]).any(0)
