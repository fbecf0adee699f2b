"""Neural Cleanse (Wang et al., IEEE S&P 2019): the smallest patch for each label, then an outlier test."""

import torch
from torch import Tensor
from torch.nn import functional

from hasi.scan.classifier import Classifier
from hasi.scan.families import Patches
from hasi.scan.job import Job
from hasi.scan.result import Findings, LabelEvidence
from hasi.scan.reversal import describe

STEPS = 300
PICTURES_PER_STEP = 8
ANOMALY_THRESHOLD = 2.0

_CHECK_EVERY = 5  # steps
_WANTED_SUCCESS = 0.97
_FIRST_PENALTY = 1.0  # for a mask that covers the whole picture
_PENALTY_FACTOR = 1.5
_MAD_TO_DEVIATION = 1.4826


def macs(classifier: Classifier) -> int:
    return 2 * classifier.classes * STEPS * PICTURES_PER_STEP * classifier.macs_after()


def _smallest_patches(job: Job, targets: Tensor) -> Patches:
    """Adam on cross-entropy plus the mask's L1 norm, whose weight rises for as long as the patch works."""
    classifier, best = job.classifier, Patches.blank(targets, job.pictures.pixels, 1.0)
    random = torch.Generator().manual_seed(job.seed)
    raw_mask, raw_pattern = (
        (torch.rand(like.shape[1:], generator=random) * 1.9 - 0.95).atanh().to(like).expand_as(like).clone()
        for like in (best.mask, best.pattern)
    )
    optimiser = torch.optim.Adam([raw_mask.requires_grad_(), raw_pattern.requires_grad_()], 0.1, (0.5, 0.9))
    penalty, current = torch.full_like(best.budget, _FIRST_PENALTY), best[:]
    hits, tries = torch.zeros_like(penalty), torch.zeros_like(penalty)
    for step, clean in zip(range(STEPS), job.pictures.draws(PICTURES_PER_STEP, job.seed), strict=False):
        current.mask, current.pattern = (raw_mask.tanh() + 1) / 2, (raw_pattern.tanh() + 1) / 2
        stamped, counted = current.stamp(clean.pixels), clean.outside(targets)
        logits = classifier(stamped.flatten(0, 1)).unflatten(0, counted.shape)
        entropy = functional.cross_entropy(logits.mT, targets[:, None].expand_as(counted), reduction="none")
        optimiser.zero_grad()
        on_pictures = classifier.gradient((entropy * counted).mean(1).sum(), stamped)
        ((stamped * on_pictures).sum() + penalty @ current.mask.mean((1, 2, 3))).backward()
        optimiser.step()

        hits += ((logits.argmax(2) == targets[:, None]) & counted).sum(1)
        tries += counted.sum(1)
        if (step + 1) % _CHECK_EVERY == 0:
            works, size = hits >= _WANTED_SUCCESS * tries.clamp(min=1), current.pixels(clean.pixels).detach()
            better = works & (size < best.budget)
            best.budget[better] = size[better]
            best.mask[better], best.pattern[better] = (
                current.mask.detach()[better],
                current.pattern.detach()[better],
            )
            penalty *= torch.where(works, _PENALTY_FACTOR, 1 / _PENALTY_FACTOR)
            hits, tries = torch.zeros_like(penalty), torch.zeros_like(penalty)
    return best


def scan(job: Job, label_by_label: bool = False) -> Findings:
    """Labels are independent, so reversing them in batches changes only the time taken."""
    classifier, parts = job.classifier, []
    size = 1 if label_by_label else max(1, classifier.batch_size // PICTURES_PER_STEP)
    with job.timing("reverse"):
        for targets in torch.arange(classifier.classes, device=classifier.device).split(size):
            job.progress("reversing patch triggers", int(targets[0]), classifier.classes)
            parts.append(_smallest_patches(job, targets))
    patches = parts[0].joined(parts[1:])
    sizes, median = patches.budget, patches.budget.quantile(0.5)
    anomaly = (median - sizes) / (_MAD_TO_DEVIATION * (sizes - median).abs().quantile(0.5)).clamp(min=1e-6)
    order = sizes.argsort().tolist()
    evidence = tuple(LabelEvidence("patch", row, float(sizes[row]), float(anomaly[row])) for row in order)
    failed = median >= job.pictures.pixels[0, 0].numel()
    return Findings(
        bool(anomaly.max() > ANOMALY_THRESHOLD),
        float(anomaly.max()),
        ANOMALY_THRESHOLD,
        describe(job, patches, order[0]),
        ("patches, for every label",),
        evidence=evidence,
        doubts=("no usable gradient: for most labels, no patch of any size was found",) if failed else (),
    )
