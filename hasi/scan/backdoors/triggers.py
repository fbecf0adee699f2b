"""Triggers to plant: the thesis's six, and others that a scanner should not be blind to."""

import numpy as np
import torch
from torch.nn import functional

from hasi.errors import InputError
from hasi.model.ops import Floats, Shape
from hasi.scan.trigger import Trigger

RED, BLUE, WHITE = (1.0, 0.0, 0.0), (0.0, 0.0, 1.0), (1.0, 1.0, 1.0)
SEPIA = np.array([[0.39, 0.77, 0.19], [0.35, 0.69, 0.17], [0.27, 0.53, 0.13]], np.float32)

# name: (design, opacity)
THESIS_TRIGGERS = {
    "red-0.2": ("red", 0.2),
    "red-0.4": ("red", 0.4),
    "red-0.6": ("red", 0.6),
    "red": ("red", 1.0),
    "blue": ("blue", 0.2),
    "red-l": ("red-l", 1.0),
}
OTHER_TRIGGERS = {
    "white": ("white", 1.0),
    "large": ("large", 1.0),
    "sparse": ("sparse", 1.0),
    "blend": ("blend", 0.1),
    "stripes": ("stripes", 0.1),
    "sepia": ("sepia", 1.0),
    "chequer": ("chequer", 1.0),
    "sinusoid": ("sinusoid", 0.5),
    "warp": ("warp", 1.0),
}
TRIGGERS = THESIS_TRIGGERS | OTHER_TRIGGERS

SINUSOID_LEVELS = 40  # its amplitude, at an opacity of 1
WARP_PIXELS = 0.5  # the mean shift along each axis of a 32x32 picture, at an opacity of 1


def make_trigger(
    name: str,
    shape: Shape,
    opacity: float | None = None,
    position: tuple[int, int] | None = None,
    seed: int = 0,
) -> Trigger:
    """`position` is the (row, column) of a patch's top left corner. `seed` draws the random designs."""
    if name not in TRIGGERS:
        raise InputError(f"unknown trigger {name!r}; choose from none, {', '.join(TRIGGERS)}")
    design, usual_opacity = TRIGGERS[name]
    opacity = usual_opacity if opacity is None else opacity
    if not 0 < opacity <= 1:
        raise InputError(f"opacity must be above 0 and at most 1, not {opacity}")
    channels, height, width = shape
    if design == "sepia" and channels != 3:
        raise InputError("the sepia trigger needs colour images")

    random = np.random.default_rng(seed)
    shape_mask, colours = _draw(design, height, width, random)
    rows, columns = shape_mask.shape
    if position is not None and (rows, columns) == (height, width):
        raise InputError(f"the {name} trigger covers the whole image, so it takes no position")
    match design:
        case "sepia":
            return Trigger(
                colours=np.pad(opacity * (SEPIA.T - np.eye(3, dtype=np.float32)), ((0, 9), (0, 0)))
            )
        case "sinusoid":
            return Trigger(overlay=opacity * _sinusoid(shape, random))
        case "warp":
            return Trigger(flow=opacity * _smooth_flow(height, width, random))
    top, left = position or (min(1, height - rows), min(1, width - columns))
    if not (0 <= top <= height - rows and 0 <= left <= width - columns):
        raise InputError(f"a {rows}x{columns} trigger at {top},{left} leaves the {height}x{width} image")

    mask, pattern = np.zeros((1, height, width), np.float32), np.zeros((3, height, width), np.float32)
    mask[:, top : top + rows, left : left + columns] = shape_mask * opacity
    pattern[:, top : top + rows, left : left + columns] = colours
    if channels == 1:
        pattern = pattern.mean(axis=0, keepdims=True)
    return Trigger(mask=mask[0], pattern=pattern)


def _sinusoid(shape: Shape, random: np.random.Generator) -> Floats:
    """Draws four to eight waves, upright or level (Barni et al., ICIP 2019)."""
    axis = random.integers(2)
    turns = random.integers(4, 9) * np.indices(shape[1:])[axis] / shape[1 + axis]
    return np.tile(SINUSOID_LEVELS / 255 * np.sin(2 * np.pi * turns), (shape[0], 1, 1)).astype(np.float32)


def _smooth_flow(height: int, width: int, random: np.random.Generator) -> Floats:
    """Draws WaNet's field (Nguyen and Tran, ICLR 2021) from a 4x4 grid of shifts."""
    grid = torch.from_numpy(random.uniform(-1, 1, (1, 2, 4, 4))).float()
    grid *= WARP_PIXELS * min(height, width) / 32 / grid.abs().mean()
    return functional.interpolate(grid, (height, width), mode="bicubic", align_corners=True)[0].numpy()


def _draw(design: str, height: int, width: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The design's mask, (rows, columns), and colours that broadcast to (3, rows, columns)."""
    everywhere = np.ones((height, width))
    match design:
        case "red" | "blue":
            return np.ones((2, 2)), np.reshape(RED if design == "red" else BLUE, (3, 1, 1))
        case "red-l":
            return np.array([[1, 0, 0], [1, 0, 0], [1, 1, 1]]), np.reshape(RED, (3, 1, 1))
        case "white":
            return np.ones((4, 4)), np.reshape(WHITE, (3, 1, 1))
        case "chequer":
            return np.ones((3, 3)), 1 - np.indices((3, 3)).sum(0) % 2
        case "large":
            return np.ones((10, 10)), random.random((3, 5, 5)).repeat(2, axis=1).repeat(2, axis=2)
        case "sparse":
            chosen = random.permutation(height * width).reshape(height, width) < 10
            return chosen, random.integers(0, 2, (3, height, width))
        case "blend":
            return everywhere, random.random((3, height, width))
        case "stripes":
            return everywhere, 0.5 + 0.5 * np.sin(2 * np.pi * 6 * np.arange(width) / width)
        case _:
            return everywhere, np.zeros(1)
