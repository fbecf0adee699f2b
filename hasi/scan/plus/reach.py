"""Prepares a suspect to be shown: strengthens its trigger, and finds the classes that it acts on."""

from dataclasses import replace

import torch
from torch.nn import functional

from hasi.scan.classifier import Classifier
from hasi.scan.families import ANY, Patches
from hasi.scan.places import around
from hasi.scan.plus import plan
from hasi.scan.plus.search import Search, Suspect
from hasi.scan.result import ReversedTrigger
from hasi.scan.reversal import describe, reverse

HEADROOM = 1.25  # the trigger that is shown is this much larger than the least that works
ACTS, SPARES = 0.6, 0.35  # shares of a class's pictures
_RESTARTS = 2
_PICTURES = 512
_FEWEST_PICTURES = 3  # of a class that is named as a source


def _best_nearby(search: Search, patch: Patches, form: Classifier) -> Patches:
    """Searches around the patch afresh, since one search can settle beside the pixels that work best."""
    pixels = search.job.pictures.pixels
    blank = Patches.blank(patch.targets, pixels, 0.005, around(patch.mask, 3))
    fresh = (search.again(-1 - turn).shrink(blank, plan.PATCH_ROUND, form) for turn in range(_RESTARTS))
    return min([*fresh, patch], key=lambda each: search.measured_size(each, form))


def shown(search: Search, suspect: Suspect, polish: bool) -> ReversedTrigger:
    """Nothing here has a say in the score."""
    job, trigger = search.job.on(suspect.form), suspect.trigger
    if polish and suspect.minimal:
        if isinstance(trigger, Patches):
            trigger = _best_nearby(search, trigger, suspect.form)
        trigger = search.shrink(
            trigger, plan.POLISH, suspect.form, goal=0.97 if int(trigger.targets) != ANY else 0.85
        )
        trigger.budget = (trigger.budget * HEADROOM).clamp(max=3 * suspect.trigger.budget)
        trigger = reverse(job, trigger, search.plan.effort(plan.POLISH), None)
    victims = search.victims(trigger, min(len(job.held_out), search.plan.pictures(256)))
    result = describe(replace(search.job, held_out=victims), trigger, 0, suspect.form)
    if not polish or not isinstance(trigger, Patches):  # a weak wave also spares the clearest classes
        return result

    pictures, classes = job.all_pictures[: search.plan.pictures(_PICTURES)], search.plan.classes
    answers = suspect.form.roughly(result.applicable.stamp(pictures.pixels)).argmax(1)
    present, rows, counts = pictures.predictions.unique(return_inverse=True, return_counts=True)
    shares = torch.zeros(len(present), classes, device=rows.device)
    shares = shares.index_add_(0, rows, functional.one_hot(answers, classes).float()) / counts[:, None]
    if result.label is None:
        moves = zip(present.tolist(), shares.argmax(1).tolist(), shares.amax(1).tolist(), strict=True)
        return replace(
            result, label_map={old: new for old, new, share in moves if old != new and share >= 0.5}
        )
    judged = (counts >= _FEWEST_PICTURES) & (present != result.label)
    rates = shares[judged, result.label]
    acts = rates >= ACTS
    if 0 < acts.sum() <= len(acts) / 2 and rates[~acts].mean() < SPARES:
        return replace(
            result, sources=tuple(sorted({*present[judged][acts].tolist(), *(result.sources or ())}))
        )
    return replace(result, sources=None) if acts.any() else result
