"""One layer's threshold table. Look-ups cost a constant for each filter, and need only NumPy."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hasi.model.int8.arithmetic import WEIGHT_LIMIT

THRESHOLDS = WEIGHT_LIMIT + 2  # 0 keeps every weight, 1 drops the zeros, 128 drops everything


@dataclass(frozen=True, eq=False)
class ThresholdTable:
    active: NDArray[np.int32]  # (filters, THRESHOLDS): how many weights have at least that magnitude
    pruned: NDArray[np.int32] | int = 0  # each filter's weights that the float model already lacks

    @property
    def filters(self) -> int:
        return len(self.active)

    @property
    def weights_per_filter(self) -> int:
        return int(self.active[0, 0])

    @property
    def unpruned(self) -> NDArray[np.int32]:
        """Each filter's weights that a rate is a share of. Otherwise pruning would use up the noise."""
        return self.active[:, 0] - self.pruned

    def active_counts(self, thresholds: NDArray[np.uint8] | None = None) -> NDArray[np.int32]:
        """Counts each filter's active weights. Without thresholds, those are the ones that are not zero."""
        return self.active[np.arange(self.filters), 1 if thresholds is None else thresholds]

    def thresholds(self, rates: NDArray[np.float64]) -> NDArray[np.uint8]:
        """Returns the thresholds that come nearest each filter's rate. Its largest weights always stay."""
        wanted = np.maximum((1 - rates) * self.unpruned, 1)
        counts, firsts = self.active.reshape(-1), np.arange(self.filters) * THRESHOLDS
        place = firsts + 1
        for step in (64, 32, 16, 8, 4, 2, 1):  # the highest threshold that keeps at least the wanted count
            place += step * (counts.take(place + step) >= wanted)
        low = place - firsts
        high = np.minimum(low + 1, THRESHOLDS - 1)
        above, below = counts.take(place), counts.take(firsts + high)
        return np.where((below > 0) & (wanted - below < above - wanted), high, low).astype(np.uint8)


Tables = Mapping[str, ThresholdTable]  # by layer name, in execution order
