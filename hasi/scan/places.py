"""Where a patch may lie, as prices of pixels for `Patches`.

A search over the whole picture settles on the object, where every class has features that a patch can
imitate. Confined to a window, or priced off the object, it has to use what else is there.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from hasi.scan.families import Patches
from hasi.scan.job import Job

_LOWEST_PRICE = 0.3
_VISIBLE = 0.25  # of the mask's peak
_PICTURES = 48


def _reach(like: Tensor) -> int:
    """Returns the pixels that match one pixel of a 32x32 picture."""
    return max(1, min(like.shape[-2:]) // 32)


def windows(pictures: Tensor, count: int) -> Tensor:
    """Returns `count` x `count` windows that cover the picture, as (windows, 1, height, width)."""

    def spans(side: int) -> Tensor:
        length = min(side, max(1, round(side / count + side / 20)))
        starts, places = torch.linspace(0, side - length, count).round()[:, None], torch.arange(side)
        return ((places >= starts) & (places < starts + length)).to(pictures)

    rows, columns = map(spans, pictures.shape[2:])
    return torch.einsum("ah,bw->abhw", rows, columns).flatten(0, 1)[:, None]


def around(masks: Tensor, margin: int = 2) -> Tensor:
    """Returns the visible part of each mask, widened by `margin` pixels of a 32x32 picture."""
    reach = margin * _reach(masks)
    visible = (masks >= _VISIBLE * masks.amax((1, 2, 3), keepdim=True)).float()
    return functional.max_pool2d(visible, 2 * reach + 1, 1, reach)


def confined(patches: Patches) -> Patches:
    """Returns patches that stay where they are: left free, a search drifts back to the object."""
    price = around(patches.mask)
    return replace(patches, mask=patches.mask * price, price=price)


def saliency(job: Job) -> Tensor:
    """Returns how much the model's answers depend on each pixel, as (1, height, width) with a mean near 1."""
    classifier, maps = job.classifier, []
    for part in job.pictures.pixels[:_PICTURES].split(classifier.batch_size):
        pixels = part.clone().requires_grad_()
        top = classifier(pixels).topk(2).values
        slopes = classifier.gradient((top[:, 0] - top[:, 1]).sum(), pixels).abs().sum(1, keepdim=True)
        maps.append(slopes / slopes.mean((2, 3), keepdim=True).clamp(min=1e-20))
    reach = _reach(maps[0])
    smooth = functional.avg_pool2d(torch.cat(maps).mean(0), 2 * reach + 1, 1, reach, count_include_pad=False)
    return (smooth / smooth.mean().clamp(min=1e-20)).clamp(min=_LOWEST_PRICE)
