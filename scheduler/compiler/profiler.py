"""The offline profiler: reads every weight once, so that the online scheduler need not."""

import numpy as np
from numpy.typing import NDArray

from hasi.jit import jit
from hasi.model.int8.layers import QuantisedModel
from scheduler.runtime.thresholds import THRESHOLDS, Tables, ThresholdTable


def profile_model(model: QuantisedModel) -> Tables:
    return {layer.name: profile_layer(layer.weight, layer.pruned) for layer in model.convolutions}


def profile_layer(weight: NDArray[np.int8], pruned: NDArray[np.int32] | int = 0) -> ThresholdTable:
    return ThresholdTable(_count_active(weight.reshape(len(weight), -1)), pruned)


@jit
def _count_active(filters: NDArray[np.int8]) -> NDArray[np.int32]:
    active = np.zeros((len(filters), THRESHOLDS), np.int32)
    for index in range(len(filters)):
        by_byte = np.zeros(256, np.int32)
        for weight in filters[index]:
            by_byte[np.uint8(weight)] += 1
        for magnitude in range(THRESHOLDS - 2, 0, -1):
            active[index, magnitude] = (
                active[index, magnitude + 1] + by_byte[magnitude] + by_byte[256 - magnitude]
            )
        active[index, 0] = filters.shape[1]
    return active
