"""Searches with no target, whose cost does not grow with the number of classes.

They find all-to-all backdoors and patches that a search of the whole picture passes by, and they shortlist
labels.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from hasi.scan.families import ANY, Filters, Overlays, Patches, Triggers
from hasi.scan.places import windows
from hasi.scan.plus import plan
from hasi.scan.plus.scoring import FIRST_ROUNDS, blank_of, judged
from hasi.scan.plus.search import Search, Suspect
from hasi.scan.reversal import T

ONE_TARGET = 0.7  # share of the changed answers from which a trigger has a single target
MIN_REASR = 0.6  # an all-to-all backdoor also has to recognise the class, and is wrong more often

_FIRST_SHARE = 1 / 128  # of the picture
_GOAL = 0.7


def in_windows(search: Search) -> Patches:
    """Returns each window's smallest patch that changes most answers, smallest first."""
    pixels = search.job.pictures.pixels
    places = windows(pixels, plan.WINDOWS_A_SIDE)
    blank = Patches.blank(search.repeated(ANY, len(places)), pixels, _FIRST_SHARE, places)
    # A patch with one target cannot change the answers that are that target already.
    found = search.shrink(blank, plan.WINDOW_ROUND, goal=_GOAL * (1 - 1 / search.plan.classes))
    return found[found.budget.argsort(stable=True)]


def for_each_label(search: Search) -> Patches:
    """Searches the windows for each of a few classes, where a patch with no target changes too little."""
    pixels, classes = search.job.pictures.pixels, search.plan.classes
    places = windows(pixels, plan.WINDOWS_A_SIDE - search.plan.large * 2)
    targets = torch.arange(classes, device=pixels.device).repeat_interleave(len(places))
    blank = Patches.blank(targets, pixels, _FIRST_SHARE, places.repeat(classes, 1, 1, 1))
    found = search.shrink(blank, replace(plan.WINDOW_ROUND, pictures=3))
    best = (
        found.budget.view(classes, -1).argsort(stable=True)[:, :2] + len(places) * targets.unique()[:, None]
    )
    return found[best.flatten()]


def changed_answers(search: Search, trigger: Triggers, pictures: int = 32) -> Tensor:
    """Returns how often one trigger wrongly causes each label, with every class weighing the same."""
    victims = search.victims(trigger, pictures)
    own, stamped = victims.predictions, trigger.stamp(victims.pixels)[0]
    answers = (form.roughly(stamped).argmax(1) for form in search.job.forms)
    return max(
        (each.bincount((each != own) / own.bincount()[own]) for each in answers),
        key=lambda counts: float(counts.sum()),
    )


def aimed(search: Search, triggers: T, share: float = ONE_TARGET) -> T:
    """Returns those that send at least `share` of the answers they change to one label, with that target."""
    result = triggers[:]
    for row, trigger in enumerate(triggers.each()):
        counts = changed_answers(search, trigger)
        if counts.max() > share * counts.sum():
            result.targets[row] = counts.argmax()
    return result[result.targets != ANY]


def all_to_all(search: Search, patches: Patches, yardstick: float) -> list[Suspect]:
    """Scores the smallest of the patches that send classes to different labels."""
    spread = []
    for form, triggers in search.by_form(patches):
        for trigger in search.shrink(triggers, plan.SECOND_ROUND, form).each():
            counts = changed_answers(search, trigger, 96)
            # Of two classes, both must change: any patch for one of them already changes half the answers.
            both_ways = search.plan.classes > 2 or (len(counts) == 2 and counts.min() >= ONE_TARGET)
            if both_ways and counts.max() < ONE_TARGET * counts.sum():
                spread.append((search.measured_size(trigger, form), trigger, form))
    if not spread:
        return []
    size, trigger, form = min(spread, key=lambda entry: entry[0])
    return [replace(judged(search, trigger, form, size, yardstick), min_reasr=MIN_REASR)]


def shortlist(search: Search, patches: Patches, named: Sequence[int]) -> Tensor:
    """Returns the labels to reverse: all if the plan allows, or else `named` and those that triggers fall
    into.
    """
    job, classes = search.job, search.plan.classes
    if search.plan.labels == classes:
        return torch.arange(classes, device=job.classifier.device)
    families = Overlays.family, Filters.family, Patches.family
    blanks = (blank_of(family, search.repeated(ANY, 1), job.pictures.pixels) for family in families)
    scouts = [search.shrink(blank, replace(FIRST_ROUNDS[blank.family], pictures=12)) for blank in blanks]
    pixels = job.held_out.pixels[: search.plan.pictures(24)]
    usual = job.classifier.roughly(pixels).softmax(1).mean(0)
    pulls = [
        job.classifier.roughly(s.stamp(pixels)[0]).softmax(1).mean(0) - usual
        for s in (*scouts, *patches.each())
    ]
    pull = torch.stack(pulls).amax(0)
    pull[list(named[: search.plan.labels // 4])] = 1
    return pull.topk(search.plan.labels).indices
