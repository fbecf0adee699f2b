"""Running totals at even intervals through a layer, however long it turns out to be."""

import numpy as np
from numpy.typing import NDArray

from sim.records import Record
from sim.timing.array import CAUSES
from sim.timing.counters import unit

FIRST_PERIOD = 64  # cycles
CAPACITY = 128
SAMPLE = np.dtype(
    [
        ("cycles", np.int64),
        ("causes", np.int64, (len(CAUSES),)),
        ("beats_read", np.int64),
        ("beats_written", np.int64),
    ]
)


@unit
def take(samples: NDArray, period: int, cycles: int, causes: NDArray, live: Record) -> int:
    """Records the totals, and returns the period from now on. A full `samples` keeps every other one."""
    index = (cycles - 1) // period
    sample = samples[index]
    sample.cycles = cycles
    sample.beats_read = live.beats_read
    sample.beats_written = live.beats_written
    for cause in range(len(causes)):
        sample.causes[cause] = causes[cause]
    if cycles < period * CAPACITY:
        return period
    for index in range(CAPACITY // 2):
        samples[index] = samples[2 * index + 1]
    return 2 * period
