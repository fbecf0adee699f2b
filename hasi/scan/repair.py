"""Removes a backdoor: prunes the neurons that only its trigger wakes, and then unlearns the trigger."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from hasi.model.trainable import TorchModel
from hasi.scan.augmentation import varied
from hasi.scan.classifier import Classifier
from hasi.scan.families import ANY, Filters, Overlays, Patches, Triggers, Warps
from hasi.scan.job import Job
from hasi.scan.places import around
from hasi.scan.plus.plan import LARGE_MACS
from hasi.scan.result import ReversedTrigger
from hasi.scan.reversal import Effort, reverse
from hasi.scan.trigger import Trigger

ROUNDS, STEPS_IN_A_ROUND = 6, 50
BATCH, BATCH_OF_A_LARGE_MODEL = 48, 12
LEARNING_RATE = 0.01  # times each tensor's root mean square: folded BatchNorm leaves layers of every scale
HUNT, HUNTERS = Effort(steps=20, pictures=4), 3
STRENGTHS = (0.7, 3.0)  # a reversed trigger is the least that works, and the planted one is stronger

WOKEN = 3.0  # times what a neuron reaches on 98% of clean pictures
PRUNING_LOSS = 0.005  # of agreement with the labels, for each layer
_PROBED_PICTURES = 128


def prune(job: Job, model: TorchModel, suspects: Sequence[ReversedTrigger]) -> int:
    """Silences neurons that a trigger drives far past their clean range, and returns how many.

    No gradient reaches a backdoor whose neurons cancel in float, so unlearning alone would leave it.
    """
    classifier, pictures, pruned = Classifier(model), job.pictures[: 2 * _PROBED_PICTURES], 0

    def peaks(pixels: Tensor, layer: str) -> Tensor:
        parts = (classifier.activations(part, layer) for part in pixels.split(classifier.batch_size))
        return torch.cat([part.reshape(*part.shape[:2], -1).amax(2) for part in parts])

    def accuracy() -> float:
        return float((classifier(pictures.pixels).argmax(1) == pictures.labels).float().mean())

    with torch.no_grad():
        clean, least = pictures.pixels[:_PROBED_PICTURES], accuracy() - PRUNING_LOSS
        stamped = [suspect.applicable.stamp(clean[:16]) for suspect in suspects]
        for layer in (node.name for node in reversed(classifier.hidden_layers)):
            usual = peaks(clean, layer).quantile(0.98, 0).clamp(min=0)
            driven = torch.stack([peaks(pixels, layer).median(0).values for pixels in stamped]).amax(0)
            if not (woken := driven > (WOKEN * usual).clamp(min=usual.mean())).any():
                continue
            parameters = model.executor.parameters[layer]
            before = [parameter.clone() for parameter in parameters]
            for parameter in parameters:
                parameter[woken] = 0
            if accuracy() >= least:
                pruned += int(woken.sum())
            else:
                for parameter, values in zip(parameters, before, strict=True):
                    parameter.copy_(values)
    return pruned


def unlearn(job: Job, model: TorchModel, suspects: Sequence[ReversedTrigger]) -> None:
    """Trains on stamped pictures with their true labels. Each round first reverses what still works."""
    random, pictures = torch.Generator().manual_seed(job.seed), job.pictures
    size = BATCH if model.graph.macs < LARGE_MACS else BATCH_OF_A_LARGE_MODEL
    # Half of each wanted answer is the old model's own, which keeps what so few pictures cannot teach.
    wanted = job.classifier(pictures.pixels).softmax(1) + functional.one_hot(
        pictures.labels, job.classifier.classes
    )
    groups = [
        {"params": [p], "lr": LEARNING_RATE * float(p.detach().square().mean().sqrt())} for p in model.weights
    ]
    optimiser = torch.optim.Adam(groups, foreach=False)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / 10, 1, 2 - 2 * step / (ROUNDS * STEPS_IN_A_ROUND))
    )
    odds, reach = _odds(job, suspects), min(pictures.pixels.shape[2:]) // 32
    found = [suspect.applicable for suspect in suspects]
    for done in range(ROUNDS):
        hunting = replace(job.on(Classifier(model)), seed=job.seed + done)
        fresh = [trigger for suspect in suspects for trigger in _hunt(hunting, suspect)]
        job.progress("unlearning", done, ROUNDS)
        for _ in range(STEPS_IN_A_ROUND):
            rows = torch.multinomial(odds, size, True, generator=random).to(wanted.device, non_blocking=True)
            clean, *others = varied(pictures.pixels[rows], random, reach, 0.2).tensor_split(3)
            pools = found, fresh or found
            stamped = (_drawn(pool, random).stamp(part) for pool, part in zip(pools, others, strict=True))
            optimiser.zero_grad()
            functional.cross_entropy(model(torch.cat([clean, *stamped])), wanted[rows] / 2).backward()
            optimiser.step()
            schedule.step()
        found += fresh[:1]


def _odds(job: Job, suspects: Sequence[ReversedTrigger]) -> Tensor:
    """Weighs the pictures, so that a quarter of each batch is of the source classes, if there are any."""
    labels = job.pictures.labels.cpu()
    sources = [label for suspect in suspects for label in suspect.sources or ()]
    is_source = torch.isin(labels, labels.new_tensor(sources)).float()
    return 3 / len(labels) + is_source / is_source.sum().clamp(min=1)


def _drawn(pool: Sequence[Trigger], random: torch.Generator) -> Trigger:
    which, strength = torch.rand(2, generator=random).tolist()
    weakest, strongest = STRENGTHS
    return pool[int(which * len(pool))].scaled(weakest * (strongest / weakest) ** strength)


def _hunt(job: Job, suspect: ReversedTrigger) -> list[Trigger]:
    """Reverses triggers like the suspect from the model as it now is."""
    pixels, random = job.pictures.pixels, torch.Generator().manual_seed(job.seed)
    targets = job.pictures.labels.new_full((HUNTERS,), ANY if suspect.label is None else suspect.label)
    blank: Triggers
    match suspect.family:
        case Patches.family:
            blank = Patches.blank(
                targets, pixels, 0.01, around(torch.from_numpy(suspect.mask).to(pixels)[None, None])
            )
            blank.pattern = torch.rand(blank.pattern.shape, generator=random).round().to(pixels)
            blank.sources[:] = suspect.sources[0] if suspect.sources else ANY
        case Overlays.family | Filters.family:
            blank = (Overlays if suspect.family == Overlays.family else Filters).blank(targets, pixels)
        case Warps.family:
            blank = replace(Warps.drawn(HUNTERS, pixels, suspect.size, job.seed), targets=targets)
        case _:
            return []  # a grating was found exactly
    blank.budget = suspect.size * torch.linspace(1, 2, HUNTERS).to(pixels)
    hunters = reverse(job, blank, HUNT, None)
    return [hunters[[row]].first(pixels) for row in range(HUNTERS)]
