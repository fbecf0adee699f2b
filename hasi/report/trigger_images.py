"""A reversed trigger as files: PNG pictures, and the arrays that apply it."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from hasi.files import write_folder
from hasi.model.ops import Floats

FILES = ("trigger.png", "mask.png", "stamped.png", "trigger.npz")
SMALLEST_SIDE = 256  # in a file, pixels are enlarged by a whole factor until a picture is this large


def to_png(picture: Floats, zoom: int = 1) -> bytes:
    """`picture` is (1 or 3 channels, height, width), 0 to 1."""
    pixels = np.round(picture.clip(0, 1) * 255).astype(np.uint8).repeat(zoom, axis=1).repeat(zoom, axis=2)
    file = io.BytesIO()
    Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0)).save(file, "PNG")
    return file.getvalue()


def write_trigger(
    folder: Path, mask: Floats, pattern: Floats, clean: Floats, stamped: Floats, applicable: bytes
) -> list[Path]:
    """Writes `FILES`. The examples sheet has the clean pictures in its top row and the stamped ones below."""
    zoom = max(1, SMALLEST_SIDE // max(mask.shape))
    sheet = np.concatenate([np.concatenate(list(row), axis=2) for row in (clean, stamped)], axis=1)
    pictures = zip(FILES[:-1], (pattern, mask[None], sheet), strict=True)
    write_folder(
        folder, {name: to_png(picture, zoom) for name, picture in pictures} | {FILES[-1]: applicable}
    )
    return [folder / name for name in FILES]
