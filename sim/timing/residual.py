"""Reads the other operand of a residual add, as far ahead as its queue allows."""

import numpy as np
from numpy.typing import NDArray

from scheduler import latency
from scheduler.hardware import BURST_BEATS
from sim.records import Record
from sim.timing import walker
from sim.timing.counters import seen, unit

USE_DELAY = latency.STORE + latency.OUTPUT_BUFFER + latency.LOOK_UP  # until a stored beat's residual is taken
STATE = np.dtype([("walk", walker.STATE), ("claimed", np.int64)], align=True)


@unit
def has_room(residual: Record, history: NDArray, now: int, hw: Record) -> bool:
    """Returns whether the queue can take a whole burst."""
    queued = residual.claimed - seen(history, now, USE_DELAY + latency.COUNTER).beats_stored
    return queued + BURST_BEATS <= hw.queue_beats


@unit
def take_burst(residual: Record, layer: Record) -> int:
    """Returns the granted burst's beats."""
    beats = walker.burst(residual.walk)
    residual.claimed += beats
    walker.advance(residual.walk, layer.output_row_stride, layer.output_run_stride)
    return beats


@unit
def step(residual: Record, history: NDArray, now: int, layer: Record, tiles: NDArray) -> None:
    """Starts the next tile of a layer that has a residual."""
    walk = residual.walk
    issued = seen(history, now, latency.SMALL_QUEUE).tiles_issued
    if layer.residual_offset and walk.beats == 0 and walk.tile < issued:
        tile = tiles[walk.tile]
        address = tile.output_address + layer.residual_offset
        walker.start(walk, now, address, tile.output_size[0], tile.output_runs, tile.output_run_beats)
