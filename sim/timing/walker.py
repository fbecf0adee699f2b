"""Walks a rectangle of DRAM (rows of runs of beats) in bursts."""

from scheduler.hardware import BURST_BEATS
from sim.records import Record, record_type
from sim.timing.counters import unit

STATE = record_type(
    "tile",
    "started",
    "rows",
    "runs",
    "beats",
    "row_address",
    "run_address",
    "address",
    "row_runs",
    "run_beats",
)


@unit
def start(walker: Record, now: int, address: int, rows: int, runs: int, beats: int) -> None:
    walker.row_address = walker.run_address = walker.address = address
    walker.started = now
    walker.rows = rows
    walker.runs = walker.row_runs = runs
    walker.beats = walker.run_beats = beats


@unit
def offers(walker: Record, now: int) -> bool:
    """Returns whether a burst is ready.

    Each takes a cycle to work out. Only the first is delayed by that, since no DMA takes two in a row.
    """
    return walker.beats > 0 and now > walker.started + 1


@unit
def burst(walker: Record) -> int:
    """Returns the next burst's beats, or 0 when idle."""
    return min(walker.beats, BURST_BEATS - (walker.address & (BURST_BEATS - 1)))


@unit
def advance(walker: Record, row_stride: int, run_stride: int) -> bool:
    """Moves past the next burst. Returns whether that was the tile's last."""
    beats = burst(walker)
    walker.address += beats
    walker.beats -= beats
    if walker.beats:
        return False
    if walker.runs > 1:
        walker.runs -= 1
        walker.run_address += run_stride
    elif walker.rows > 1:
        walker.rows -= 1
        walker.runs = walker.row_runs
        walker.run_address = walker.row_address = walker.row_address + row_stride
    else:
        walker.tile += 1
        return True
    walker.address = walker.run_address
    walker.beats = walker.run_beats
    return False
