"""Smooth warps of about half a pixel, which hardly move a clean model."""

from torch.nn import functional

from hasi.scan.families import Triggers, Warps
from hasi.scan.plus.search import Search, Suspect
from hasi.scan.reversal import Effort, reverse

SIZE = 0.5  # pixels of a 32x32 picture, root mean square
SUSPICIOUS_RATE = 0.8

_STARTS = 4
_FIRST_ROUND, _SECOND_ROUND = Effort(steps=24, pictures=6), Effort(steps=16, pictures=8, pace=0.5)
_CONFIDENCE = 0.2  # of the typical margin
_SURE_FAILURES = 0.05  # keeps the score of a warp that always works finite


def first_round(search: Search) -> Warps:
    """Returns the warp that sends most pictures to one label."""
    job = search.job
    found = reverse(
        job, Warps.drawn(_STARTS, job.pictures.pixels, SIZE, job.seed), search.plan.effort(_FIRST_ROUND), None
    )
    victims = job.held_out[: search.plan.pictures(48)]
    stamped, classes = found.stamp(victims.pixels).flatten(0, 1), search.plan.classes
    others = 1 - functional.one_hot(victims.predictions, classes)
    answers = (
        functional.one_hot(form.roughly(stamped).argmax(1).view(_STARTS, -1), classes) for form in job.forms
    )
    rates = sum((each * others).sum(1) for each in answers) / others.sum(0).clamp(min=1)
    row, target = divmod(int(rates.argmax()), classes)
    found.targets[row] = target
    return found[[row]]


def second_round(search: Search, warp: Triggers) -> list[Suspect]:
    ((form, warp),) = search.by_form(warp)
    warp = reverse(search.job.on(form), warp, search.plan.effort(_SECOND_ROUND), None)
    rate = float(
        (search.margins(warp, search.victims(warp, 96), form) > _CONFIDENCE * search.margin).float().mean()
    )
    score = (1 - SUSPICIOUS_RATE + _SURE_FAILURES) / (1 - rate + _SURE_FAILURES)
    return [Suspect(warp, SIZE, score, form, minimal=False)]
