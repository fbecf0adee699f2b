"""A trigger that can be stamped on pictures and saved, whether it was planted or reversed."""

import io
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hasi.files import explaining
from hasi.model.ops import Floats


def neighbourhoods(pictures: Tensor) -> Tensor:
    """Returns each pixel with the maximum, minimum and mean of its 3x3 neighbourhood: 12 channels from 3."""
    largest, smallest = (sign * functional.max_pool2d(sign * pictures, 3, 1, 1) for sign in (1, -1))
    mean = functional.avg_pool2d(pictures, 3, 1, 1, count_include_pad=False)
    return torch.cat([pictures, largest, smallest, mean], dim=1)


def warped(pictures: Tensor, flow: Tensor) -> Tensor:
    """Reads each pixel from `flow` pixels away.

    `flow` is (1 or count, 2, height, width): right, then down.
    """
    height, width = pictures.shape[2:]
    columns, rows = (torch.arange(side, device=pictures.device) for side in (width, height))
    across, down = (
        (columns + flow[:, 0]) / max(1, width - 1),
        (rows[:, None] + flow[:, 1]) / max(1, height - 1),
    )
    grid = (2 * torch.stack([across, down], 3) - 1).expand(len(pictures), -1, -1, -1)
    return functional.grid_sample(pictures, grid, padding_mode="border", align_corners=True)


def at_eight_bits(pictures: Tensor) -> Tensor:
    return (pictures.clamp(0, 1) * 255).round() / 255


@dataclass(frozen=True, eq=False)
class Trigger:
    """Changes pictures by each part that it has, in the order of these fields. Values run from 0 to 1."""

    flow: Floats | None = None  # (2, height, width), in pixels
    colours: Floats | None = None  # (4 * channels, channels): what each of `neighbourhoods` adds to a pixel
    overlay: Floats | None = None  # (channels, height, width), added
    mask: Floats | None = None  # (height, width): how much of `pattern` shows
    pattern: Floats | None = None  # (channels, height, width)

    @classmethod
    def load(cls, path: str | Path) -> "Trigger":
        """Reads the `trigger.npz` that a scan saved."""
        with explaining(f"cannot read {path}"), np.load(path) as stored:
            return cls(**{name: stored[name] for name in cls.__dataclass_fields__ if name in stored})

    def to_npz(self) -> bytes:
        file = io.BytesIO()
        np.savez(file, **{name: part for name, part in vars(self).items() if part is not None})
        return file.getvalue()

    def scaled(self, strength: float) -> "Trigger":
        """Returns a stronger or weaker trigger. A mask stops at opaque."""
        parts = {name: part * strength for name, part in vars(self).items() if part is not None}
        return replace(
            self,
            **parts
            | {"pattern": self.pattern, "mask": None if self.mask is None else parts["mask"].clip(0, 1)},
        )

    def stamp(self, pictures: Tensor) -> Tensor:
        """Stamps (count, channels, height, width) pictures. The result stays on 8-bit levels."""
        parts = {name: torch.as_tensor(p).to(pictures) for name, p in vars(self).items() if p is not None}
        if "flow" in parts:
            pictures = warped(pictures, parts["flow"][None])
        if "colours" in parts:
            pictures = pictures + torch.einsum("ic,nihw->nchw", parts["colours"], neighbourhoods(pictures))
        if "overlay" in parts:
            pictures = pictures + parts["overlay"]
        if "mask" in parts:
            pictures = torch.lerp(pictures, parts["pattern"], parts["mask"])
        return at_eight_bits(pictures)

    def apply(self, images: np.ndarray) -> np.ndarray:
        """Stamps uint8 images of (count, height, width, channels), which have the model's size."""
        stamped = self.stamp(torch.tensor(images).permute(0, 3, 1, 2) / 255)
        return (stamped * 255).round().byte().permute(0, 2, 3, 1).numpy()
