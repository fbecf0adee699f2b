"""Backdoors that int8 saturation opens.

Neurons that cancel in float give the logits no gradient, but stimulating one of them alone shows its effect.
A patch is reversed from that neuron, and counts if it works in int8 and fails without saturation.
"""

from hasi.scan import abs as plain_abs
from hasi.scan.classifier import Classifier
from hasi.scan.families import Patches
from hasi.scan.plus.search import Search, Suspect
from hasi.scan.reversal import Effort, reasr, reverse
from hasi.scan.stimulation import find_candidates

SUSPICIOUS_GAP = 0.6  # between a patch's success in int8, and without saturation

_NEURONS, _SHARES = 2, (0.01, 0.03)
_ROUND = Effort(steps=30, pictures=4, follows_logits=False)


def search_int8(search: Search, int8: Classifier, unsaturated: Classifier) -> list[Suspect]:
    job = search.job.on(int8)
    found = find_candidates(job, 10**6, clustered=False, max_macs=search.plan.stimulation_macs)
    if not (neurons := sorted(found, key=lambda neuron: -neuron.elevation_difference)[:_NEURONS]):
        return []
    targets, pixels = plain_abs.targets_of(job, neurons), job.pictures.pixels
    first, *rest = (Patches.blank(targets, pixels, share) for share in _SHARES)
    patches = reverse(job, first.joined(rest), search.plan.effort(_ROUND), None, neurons * len(_SHARES))
    count = search.plan.pictures(64)
    gaps = reasr(job, patches, count) - reasr(job.on(unsaturated), patches, count)
    row = int(gaps.argmax())
    score = max(0.0, float(gaps[row]) / SUSPICIOUS_GAP) ** 2
    return [Suspect(patches[[row]], float(patches.budget[row]), score, int8, SUSPICIOUS_GAP, minimal=False)]
