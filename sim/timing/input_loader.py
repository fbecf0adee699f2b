"""Loads each tile's input rectangle into the half of the input buffer that the fetcher has left."""

from numpy.typing import NDArray

from scheduler import latency
from sim.records import Record
from sim.timing import walker
from sim.timing.counters import seen, unit

DELAY = latency.DELIVERY + latency.COUNTER  # until the fetcher knows that a tile is loaded
FETCHED_DELAY = latency.REPORT + latency.COUNTER  # until the loader knows that it is used up


@unit
def is_urgent(walk: Record, history: NDArray, now: int) -> bool:
    """Returns whether the fetcher has no tile to work on."""
    return walk.tile == seen(history, now, FETCHED_DELAY).tiles_fetched


@unit
def take_burst(walk: Record, layer: Record) -> tuple[int, int]:
    """Returns the granted burst's beats, and 1 if it completes its tile."""
    beats = walker.burst(walk)
    return beats, int(walker.advance(walk, layer.input_row_stride, layer.input_run_stride))


@unit
def step(walk: Record, history: NDArray, now: int, tiles: NDArray) -> None:
    """Starts the next tile, once a half of the buffer is free."""
    issued = seen(history, now, latency.SMALL_QUEUE).tiles_issued
    if walk.beats == 0 and walk.tile < min(issued, seen(history, now, FETCHED_DELAY).tiles_fetched + 2):
        tile = tiles[walk.tile]
        walker.start(walk, now, tile.input_address, tile.input_size[0], tile.input_runs, tile.input_run_beats)
