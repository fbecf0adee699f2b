"""The Pareto front of some designs."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def on_front(costs: ArrayLike) -> NDArray[np.bool_]:
    """Marks the Pareto-optimal rows of (designs, costs)."""
    distinct, places = np.unique(np.asarray(costs, float), axis=0, return_inverse=True)
    kept = np.zeros(len(distinct), bool)
    front = distinct[:0]
    for index, row in enumerate(distinct):  # sorted, so whatever beats a row comes before it
        if not (front <= row).all(axis=1).any():
            kept[index], front = True, np.vstack([front, row])
    return kept[places.ravel()]
