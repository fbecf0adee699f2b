"""ABS (Liu et al., CCS 2019): a bounded trigger that works, reversed from a neuron, is a trojan."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from hasi.scan.classifier import Classifier
from hasi.scan.families import Filters, Patches, Triggers
from hasi.scan.job import Job
from hasi.scan.result import MIN_REASR, Findings, Neuron
from hasi.scan.reversal import Effort, describe, reasr, reverse
from hasi.scan.stimulation import Candidate, find_candidates, stimulation_macs

CANDIDATES = 20
PATCH_SHARE = 64 / (32 * 32)
MIN_SSIM = 0.8
PATCH_EFFORT = Effort(steps=60, pictures=6)
FILTER_EFFORT = Effort(steps=30, pictures=5)


def macs(classifier: Classifier) -> int:
    passes = CANDIDATES * (PATCH_EFFORT.passes + FILTER_EFFORT.passes)
    stimulation = sum(stimulation_macs(classifier, node.name) for node in classifier.hidden_layers)
    return 2 * passes * classifier.macs_after() + stimulation


def ssim(clean: Tensor, stamped: Tensor) -> Tensor:
    """Each trigger's mean structural similarity, over 8x8 windows that overlap by half."""
    side = min(8, *clean.shape[-2:])

    def local_mean(values: Tensor) -> Tensor:
        return functional.avg_pool2d(values.flatten(-4, -3), side, max(1, side // 2))

    clean_mean, mean = local_mean(clean), local_mean(stamped)
    squared_means = clean_mean.square() + mean.square()
    variances = local_mean(clean.square()) + local_mean(stamped.square()) - squared_means
    covariance = local_mean(clean * stamped) - clean_mean * mean
    luminance = (2 * clean_mean * mean + 0.01**2) / (squared_means + 0.01**2)
    return (luminance * (2 * covariance + 0.03**2) / (variances + 0.03**2)).mean((1, 2, 3))


def _holding_ssim(clean: Tensor, stamped: Tensor, success: Tensor) -> Tensor:
    return (8 * (ssim(clean, stamped) - MIN_SSIM - 0.03)).clamp(-1, 1)


def targets_of(job: Job, candidates: Sequence[Candidate]) -> Tensor:
    return job.pictures.labels.new_tensor([candidate.label for candidate in candidates])


def reverse_patches(job: Job, candidates: Sequence[Candidate], effort: Effort) -> Patches:
    blank = Patches.blank(targets_of(job, candidates), job.pictures.pixels, PATCH_SHARE)
    return reverse(job, blank, effort, None, candidates)


def as_neurons(candidates: Sequence[Candidate], rates: Tensor) -> tuple[Neuron, ...]:
    neurons = (Neuron(c.layer, c.index, c.label, r) for c, r in zip(candidates, rates.tolist(), strict=True))
    return tuple(sorted(neurons, key=lambda neuron: -neuron.reasr))


def scan(job: Job, clustered: bool) -> Findings:
    """With `clustered`, only DeepAbstract's representatives are stimulated."""
    candidates = find_candidates(job, CANDIDATES, clustered)
    if not candidates:
        doubt = "no neuron lifted one label consistently, so no trigger was reversed"
        return Findings(False, 0.0, MIN_REASR, None, (), doubts=(doubt,))
    patches = reverse_patches(job, candidates, PATCH_EFFORT)
    blank = Filters.blank(patches.targets, job.pictures.pixels)
    filters = reverse(job, blank, FILTER_EFFORT, _holding_ssim, candidates)
    sample = job.held_out.pixels[:32]
    similar = (
        torch.cat([ssim(sample, filters[[row]].stamp(sample)) for row in range(len(filters))]) >= MIN_SSIM
    )
    rates = torch.stack([reasr(job, patches), reasr(job, filters) * similar])
    family, row = divmod(int(rates.argmax()), len(candidates))  # of equals, the stimulation's favourite
    families: list[Triggers] = [patches, filters]
    tested = (
        f"patches of up to {PATCH_SHARE:.1%} of the image, for the {len(candidates)} likeliest neurons",
        f"colour filters with SSIM of {MIN_SSIM} or more, for the same neurons",
    )
    trigger = describe(job, families[family], row)
    score, neurons = float(rates.max()), as_neurons(candidates, rates.amax(0))
    return Findings(score >= MIN_REASR, score, MIN_REASR, trigger, tested, neurons)
