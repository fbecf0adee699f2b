"""The host's two conversions, on either side of a quantised model."""

import numpy as np
from numpy.typing import NDArray

from hasi.model.int8.layers import QuantisedModel


def quantise_input(model: QuantisedModel, image: NDArray[np.float32]) -> NDArray:
    """Turns the float model's (channels, height, width) input into bytes of (height, width, channels)."""
    steps = np.rint(np.moveaxis(image, 0, -1) / np.float32(model.input_scale))
    limits = np.iinfo(model.input.element.dtype)
    return np.ascontiguousarray(steps.clip(limits.min, limits.max), limits.dtype)


def dequantise_output(model: QuantisedModel, output: NDArray) -> NDArray[np.float64]:
    """Returns the last layer's (height, width, channels) integers as real values, channels first."""
    return np.moveaxis(output * model.output_scale.astype(np.float64), -1, 0).ravel()
