"""Optimises batches of triggers, and measures them on held-out pictures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import cos, pi
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from hasi.scan.classifier import Classifier
from hasi.scan.families import ANY, Triggers
from hasi.scan.job import Job
from hasi.scan.pictures import Pictures
from hasi.scan.result import ReversedTrigger
from hasi.scan.stimulation import Candidate
from hasi.scan.trigger import at_eight_bits

T = TypeVar("T", bound=Triggers)

# (clean pictures, stamped pictures, each trigger's success on them) -> log of the budget's growth
Control = Callable[[Tensor, Tensor, Tensor], Tensor]

EXAMPLES = 8
_MARGIN = 2.0  # logits; past it a picture stops pulling on the trigger
_BUDGET_RATE = 0.3
_STEPS_BEFORE_CONTROL = 4


@dataclass(frozen=True)
class Effort:
    steps: int
    pictures: int  # in each step
    pace: float = 1.0  # at the start; it decays to 0.15 of this
    margin: float = 0.0  # logits by which the target has to win
    follows_logits: bool = True  # or else only the trigger's neuron

    @property
    def passes(self) -> int:
        return self.steps * self.pictures


def seeking_success(goal: float) -> Control:
    """Drives each budget to the smallest at which the trigger works on `goal` of the pictures."""

    def control(clean: Tensor, stamped: Tensor, success: Tensor) -> Tensor:
        return ((goal - success) / (1 - goal)).clamp(max=0.1 / (1 - goal))

    return control


def reverse(
    job: Job, triggers: T, effort: Effort, control: Control | None, neurons: Sequence[Candidate] = ()
) -> T:
    """Improved triggers. With `neurons`, one for each, a trigger also has to raise its neuron."""
    size, parts = max(1, job.classifier.batch_size // effort.pictures), []
    with job.timing("reverse"):
        for start in range(0, len(triggers), size):
            job.progress(f"reversing {triggers.family} triggers", start, len(triggers))
            parts.append(triggers[start : start + size])
            _optimise(job, parts[-1], effort, control, neurons[start : start + size])
    return parts[0].joined(parts[1:])


def _optimise(
    job: Job, triggers: Triggers, effort: Effort, control: Control | None, neurons: Sequence[Candidate]
) -> None:
    # Every part of a batch sees the same draws, so that luck with the pictures cancels between labels.
    seed, from_sources = job.seed + effort.steps, int(triggers.sources[0]) != ANY
    if from_sources:
        draws = job.pictures.draws_from(triggers.sources, effort.pictures, seed)
    else:
        draws = job.pictures.draws(effort.pictures, seed)
    aim = _MARGIN + effort.margin
    descend, layers = triggers.descent(), {neuron.layer for neuron in neurons}
    success = triggers.budget.new_zeros(len(job.forms), len(triggers))  # at each form's latest turn
    for step, clean in zip(range(effort.steps), draws, strict=False):
        classifier, stamped = job.forms[step % len(job.forms)], triggers.stamp(clean.pixels).requires_grad_()
        logits, tensors = classifier.trace(stamped.flatten(0, 1), layers)
        wanted, rivals = _sides(logits.unflatten(0, stamped.shape[:2]), triggers.targets, clean)
        counted = clean.outside(triggers.targets)
        loss = (functional.softplus(aim + rivals.logsumexp(2) - wanted.logsumexp(2)) * counted).sum()
        if neurons:
            loss = loss * effort.follows_logits + _neuron_loss(
                neurons, tensors, classifier.trace(clean.pixels, layers)[1]
            )
        gradient = classifier.gradient(loss, stamped)

        pace = effort.pace * (0.575 + 0.425 * cos(pi * step / effort.steps))
        hits = (wanted.amax(2) > rivals.amax(2) + effort.margin) & counted
        success[step % len(job.forms)] = hits.sum(1) / counted.sum(1).clamp(min=1)
        if control and step >= _STEPS_BEFORE_CONTROL:
            growth = control(clean.pixels, stamped.detach(), success.amax(0)) * counted.any(1)
            triggers.budget.mul_((_BUDGET_RATE * pace * growth).exp()).clamp_(max=triggers.largest_budget)
        descend(clean.pixels, gradient, pace)


def _sides(logits: Tensor, targets: Tensor, clean: Pictures) -> tuple[Tensor, Tensor]:
    """Splits (triggers, pictures, labels) logits into those that each trigger wants to win, and the rest."""
    labels, targets = torch.arange(logits.shape[2], device=logits.device), targets[:, None, None]
    is_wanted = torch.where(targets == ANY, labels != clean.predictions[..., None], labels == targets)
    return logits.masked_fill(~is_wanted, -torch.inf), logits.masked_fill(is_wanted, -torch.inf)


def margins(logits: Tensor, targets: Tensor, clean: Pictures) -> Tensor:
    """Returns by how much each trigger's target wins on each picture; negative where it loses."""
    wanted, rivals = _sides(logits, targets, clean)
    return wanted.amax(2) - rivals.amax(2)


def _neuron_loss(
    neurons: Sequence[Candidate], stamped: dict[str, Tensor], clean: dict[str, Tensor]
) -> Tensor:
    """Raises each trigger's neuron and holds the rest of its layer, in units of the layer's spread."""
    losses = []
    for layer in sorted({neuron.layer for neuron in neurons}):
        rows, indices = zip(*((i, n.index) for i, n in enumerate(neurons) if n.layer == layer), strict=True)
        change = stamped[layer].unflatten(0, (len(neurons), -1))[list(rows)] - clean[layer]
        change = change.reshape(*change.shape[:3], -1) / (clean[layer].std() + 1e-9)
        own = change[range(len(rows)), :, list(indices)]
        others = (change.abs().mean(3).sum() - own.abs().mean(2).sum()) / max(1, change.shape[2] - 1)
        losses.append(others - own.mean(2).sum())
    return torch.stack(losses).sum()


def reasr(job: Job, triggers: Triggers, pictures: int | None = None) -> Tensor:
    """Returns each trigger's success, at 8 bits a channel, on held-out pictures not of its target."""
    rates, held_out = [], job.held_out[:pictures]
    with job.timing("reverse"):
        for trigger, counted in zip(triggers.each(), held_out.outside(triggers.targets), strict=True):
            logits = job.classifier(at_eight_bits(trigger.stamp(held_out.pixels)[0]))
            hits = (margins(logits[None], trigger.targets, held_out)[0] > 0) & counted
            rates.append(hits.sum() / counted.sum().clamp(min=1))
    return torch.stack(rates)


def describe(job: Job, triggers: Triggers, row: int, *other_forms: Classifier) -> ReversedTrigger:
    trigger = triggers[[row]]
    victims = job.held_out[job.held_out.outside(trigger.targets)[0]]
    clean = (victims if len(victims) else job.held_out).pixels[:EXAMPLES]
    mask, pattern, examples, stamped = (
        image.cpu().numpy() for image in (*trigger.appearance(clean), clean, trigger.stamp(clean)[0])
    )
    rates = {
        form.form: float(reasr(job.on(form), trigger)) for form in dict.fromkeys((*job.forms, *other_forms))
    }
    target, source = int(trigger.targets), int(trigger.sources)
    return ReversedTrigger(
        trigger.family,
        None if target == ANY else target,
        max(rates.values()),
        float(trigger.pixels(clean)),
        mask,
        pattern,
        examples,
        stamped,
        trigger.first(clean),
        float(trigger.budget),
        None if source == ANY else (source,),
        reasr_by_form=rates,
    )
