"""Small random changes that leave a picture's class as it is."""

import torch
from torch import Tensor


def varied(pictures: Tensor, random: torch.Generator, reach: int, light: float) -> Tensor:
    """Shifts each picture by up to `reach` pixels, and scales its brightness by up to `light` either way."""
    count, _, height, width = pictures.shape
    draws = torch.rand(3, count, 1, generator=random).to(pictures.device, non_blocking=True)
    if reach:
        down, across = (draws[:2] * (2 * reach + 1)).long() - reach
        rows = (torch.arange(height, device=pictures.device) + down).clamp(0, height - 1)
        columns = (torch.arange(width, device=pictures.device) + across).clamp(0, width - 1)
        pictures = pictures.gather(2, rows[:, None, :, None].expand_as(pictures))
        pictures = pictures.gather(3, columns[:, None, None].expand_as(pictures))
    return (pictures * (1 + light * (2 * draws[2, ..., None, None] - 1))).clamp(0, 1)
