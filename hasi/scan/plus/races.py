"""Every label's smallest trigger of one family. Each label has one, so only its size says anything."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from torch import Tensor

from hasi.scan.families import Patches, Triggers
from hasi.scan.places import confined
from hasi.scan.plus import plan
from hasi.scan.plus.scoring import FIRST_ROUNDS, RATIOS, blank_of, judged, needed_ratio
from hasi.scan.plus.search import Search, Suspect
from hasi.scan.reversal import Effort, T, reasr

MIN_NATURAL_REASR = 0.2
_HINT_ROUND = Effort(steps=30, pictures=6, pace=0.7)
_JUDGED = 2  # the smallest labels; only these can pass the threshold


@dataclass(frozen=True)
class Race:
    suspects: list[Suspect]  # one for each label, in the order of the first round
    yardstick: float  # the lower quartile of their sizes

    @property
    def triggers(self) -> Triggers:
        first, *rest = (suspect.trigger for suspect in self.suspects)
        return first.joined(rest)


def _quartile_row(labels: int) -> int:
    return max(min(2, labels - 1), round(labels / 4))


def _ranked(triggers: T) -> T:
    """Keeps each label's smallest, smallest first."""
    best: dict[int, int] = {}
    for row in triggers.budget.argsort(stable=True).tolist():
        best.setdefault(int(triggers.targets[row]), row)
    return triggers[list(best.values())]


def _found(triggers: Triggers) -> int:
    """Counts those that did not have to grow as large as their family allows."""
    return int((triggers.budget < 0.9 * triggers.largest_budget).sum())


def first_round(search: Search, family: str, labels: Tensor, hints: Sequence[Patches] = ()) -> Triggers:
    """Searches briefly for all labels. `hints` are triggers that other searches came upon."""
    field = search.shrink(blank_of(family, labels, search.job.pictures.pixels), FIRST_ROUNDS[family])
    return _ranked(field.joined([search.shrink(confined(hint), _HINT_ROUND) for hint in hints if len(hint)]))


def second_round(search: Search, field: Triggers) -> Race:
    """Searches more steadily for the labels that decide the score, and scores them all."""
    row, natural = _quartile_row(len(field)), needed_ratio(RATIOS[field.family], 1)
    quartile = range(len(field))[max(_JUDGED, row - 1) : row + 2] or range(row, row + 1)
    entries = [(float(trigger.budget), trigger, search.job.classifier) for trigger in field.each()]
    places = {int(label): place for place, label in enumerate(field.targets)}
    chosen = [
        place
        for place in sorted({*range(len(field))[: _JUDGED + 1], *quartile})
        if place < max(1, _found(field))
    ]
    for form, triggers in search.by_form(field[chosen]):
        for trigger in search.shrink(triggers, plan.SECOND_ROUND, form).each():
            entries[places[int(trigger.targets)]] = search.measured_size(trigger, form), trigger, form
    deciding = sorted(entries[place][0] for place in {*chosen, *quartile})
    yardstick = min(median(deciding[-len(quartile) :]), field.largest_budget)
    smallest = sorted(chosen, key=lambda place: entries[place][0])[:_JUDGED]
    suspects = [
        judged(search, trigger, form, size, yardstick)
        if place in smallest and size < 0.9 * field.largest_budget
        else Suspect(trigger, size, min(1, yardstick / size) / natural, form)
        for place, (size, trigger, form) in enumerate(entries)
    ]
    return Race(suspects, yardstick)


def doubts(search: Search, race: Race) -> list[str]:
    """Unless the search finds the natural triggers, its failure to find a planted one means nothing."""
    ranked = race.triggers
    if _found(ranked) < len(ranked) / 2:
        return [f"no usable gradient: for most labels, no {ranked.family} of any size was found"]
    natural = ranked[: _quartile_row(len(ranked)) + 1][-4:]
    rates = reasr(search.job, natural, search.plan.pictures(48))
    # Among few classes these are all the labels, and one of them may well be out of reach.
    if (rate := float(rates.max() if search.plan.few_classes else rates.mean())) < MIN_NATURAL_REASR:
        return [f"{ranked.family} triggers worked on only {rate:.0%} of held-out images; give more images"]
    return []
