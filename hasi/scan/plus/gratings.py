"""Upright and level waves: the trigger of clean-label backdoors, which is too weak to win a race of overlays.

Waves also push a clean model's dark pictures into some class. A planted one lifts its target much further, at
one frequency alone, and means nothing to the reference model.
"""

from math import pi, sqrt

import torch
from torch import Tensor

from hasi.scan.classifier import Classifier
from hasi.scan.families import Gratings, Triggers
from hasi.scan.pictures import Pictures
from hasi.scan.plus.search import Search, Suspect

CYCLES = range(3, 13)  # across the picture
AMPLITUDE = 20  # pixel levels
SUSPICIOUS_LIFT = 0.4  # of the typical margin; twice this without a reference model
MIN_REASR = 0.3

_PHASES = 4
_ASIDE = 2  # cycles between a wave and those that it is compared with
_REFERENCE_WEIGHT = 3  # the reference model is trained briefly, and responds less to everything
_FULL_RATE = 0.45
_KEPT = 3


def _waves(pixels: Tensor, axis: int, cycles: int) -> Tensor:
    """Returns one frequency at each phase, as (phases, channels, height, width)."""
    side = pixels.shape[2 + axis]
    turns = cycles * torch.arange(side) / side + torch.arange(_PHASES)[:, None] / _PHASES
    waves = (AMPLITUDE / 255 * torch.sin(2 * pi * turns)).to(pixels)
    return waves[:, None].unsqueeze(3 - axis).expand(-1, *pixels.shape[1:])


def _response(form: Classifier, waves: Tensor, pictures: Pictures) -> tuple[Tensor, Tensor]:
    """Returns (waves, labels): each logit's mean lift over the others, and the share of pictures that it
    wins.
    """
    others = pictures.outside(torch.arange(form.classes, device=waves.device)).T
    logits = torch.stack([form.roughly((pictures.pixels + wave).clamp(0, 1)) for wave in waves])
    lifts, wins = logits - form.roughly(pictures.pixels), logits == logits.amax(2, keepdim=True)
    counts = others.sum(0).clamp(min=1)
    return ((lifts - lifts.mean(2, keepdim=True)) * others).sum(1) / counts, (wins * others).sum(1) / counts


def first_round(search: Search) -> list[tuple[Classifier, int, int, int]]:
    """Returns the form, axis, cycles and label of the few waves that lift one label most."""
    job, found = search.job, []
    pictures, sides = job.pictures[: search.plan.pictures(8)], job.pictures.pixels.shape[2:]
    frequencies = [
        (axis, cycles) for axis in (0, 1) for cycles in CYCLES if 2 * (cycles + _ASIDE) <= sides[axis]
    ]
    with job.timing("reverse"):
        for done, (axis, cycles) in enumerate(frequencies):
            job.progress("trying gratings", done, len(frequencies))
            for form in job.forms:
                lifts, rates = _response(form, _waves(pictures.pixels, axis, cycles), pictures)
                strength, lifted = (lifts * (0.25 + rates)).amax(0).max(0)
                found.append((float(strength), form, axis, cycles, int(lifted)))
    best: dict[tuple[int, int], tuple[Classifier, int, int, int]] = {}
    for _, form, axis, cycles, label in sorted(found, key=lambda entry: -entry[0]):
        best.setdefault((axis, label), (form, axis, cycles, label))
    return list(best.values())[:_KEPT]


def second_round(search: Search, found: list[tuple[Classifier, int, int, int]]) -> list[Suspect]:
    best: dict[int, Suspect] = {}
    for suspect in sorted((_judged(search, *entry) for entry in found), key=lambda suspect: -suspect.score):
        best.setdefault(int(suspect.trigger.targets), suspect)
    return list(best.values())


def _judged(search: Search, form: Classifier, axis: int, cycles: int, label: int) -> Suspect:
    everything = search.job.all_pictures
    rows = torch.randperm(len(everything), generator=torch.Generator().manual_seed(search.job.seed))
    pictures, pixels = everything[rows[: 24 if search.plan.large else 96]], everything.pixels
    waves = _waves(pixels, axis, cycles)
    lifts, rates = (each[:, label] for each in _response(form, waves, pictures))
    phase = int((lifts * rates).argmax())
    lift, wave = float(lifts[phase]) / search.margin, waves[phase : phase + 1]
    asides = (
        _response(form, _waves(pixels, axis, cycles + step), pictures[: len(pictures) // 3])
        for step in (-_ASIDE, _ASIDE)
    )
    aside = sum(float(each[:, label].max()) for each, _ in asides) / 2 / search.margin
    score = (
        min(1, max(0, 1 - aside / max(lift, 1e-3)))
        * min(1, float(rates[phase]) / _FULL_RATE)
        / SUSPICIOUS_LIFT
    )
    if score * lift > 0.5 and (reference := search.reference):
        natural = float(_response(reference, wave, pictures)[0][0, label]) / search.typical_margin(reference)
        lift -= _REFERENCE_WEIGHT * max(0, natural)
    elif score * lift > 0.5:
        lift /= 2
    size = AMPLITUDE / sqrt(2)
    trigger: Triggers = Gratings(
        search.repeated(label, 1), pixels.new_full((1,), size), size, wave * 255 / sqrt(wave.numel())
    )
    return Suspect(trigger, size, max(0, score * lift), form, MIN_REASR, minimal=False)
