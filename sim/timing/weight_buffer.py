"""The weight buffer: a ring of scheduled steps, which the array replays for each set of pixels."""

from numpy.typing import NDArray

from scheduler import latency
from sim.records import Record
from sim.timing.counters import seen, unit


@unit
def offers(live: Record, history: NDArray, now: int, hw: Record, step: int, frees: bool) -> bool:
    """Returns whether a group's `step` has arrived. The group's last replay `frees` each step as it goes."""
    slot = live.steps_freed + (0 if frees else step)
    return slot < seen(history, now, hw.generator_latency + latency.WEIGHT_BUFFER).steps_made
