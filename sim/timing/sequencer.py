"""The sequencer: fetches a layer's instructions, queues its tiles and waits for its last write."""

from numpy.typing import NDArray

from scheduler import latency
from scheduler.hardware import BURST_BEATS, TILE_QUEUE
from scheduler.program.format import INSTRUCTION_BYTES, TABLE_BEATS
from sim.records import Record, record_type
from sim.timing import reader
from sim.timing.counters import seen, unit

FETCH, WAIT, DECODE, SETTLE, TABLE, FINISH = range(6)
WRITER_DELAY = latency.REPORT + latency.COUNTER
STATE = record_type("state", "decoded", "headers", "count")


@unit
def request(sequencer: Record, live: Record, history: NDArray, now: int) -> int:
    """Returns the client for which the sequencer wants a burst, or `NOBODY`."""
    queued = live.tiles_issued - seen(history, now, WRITER_DELAY).tiles_retired
    if sequencer.state == FETCH and queued < TILE_QUEUE:
        return reader.INSTRUCTION
    return reader.TABLE if sequencer.state == TABLE else reader.NOBODY


@unit
def burst(sequencer: Record, hw: Record) -> int:
    """Returns the beats of that burst."""
    return BURST_BEATS if sequencer.state == TABLE else -(-INSTRUCTION_BYTES // hw.beat_bytes)


@unit
def step(
    sequencer: Record, live: Record, history: NDArray, now: int, hw: Record, layer: Record, granted: bool
) -> bool:
    """Returns whether this is the layer's last cycle."""
    if sequencer.state == FINISH:
        past = seen(history, now, WRITER_DELAY)
        return past.tiles_retired == live.tiles_issued and past.writes_answered == past.writes_issued
    if sequencer.state == FETCH:
        if granted:
            sequencer.state = WAIT
    elif sequencer.state == WAIT:
        if seen(history, now, latency.DELIVERY).instructions_arrived > sequencer.decoded:
            sequencer.state = DECODE
    elif sequencer.state == DECODE:
        if sequencer.decoded < sequencer.headers:
            sequencer.state = FETCH
        elif sequencer.decoded == sequencer.headers:
            sequencer.state = SETTLE
            sequencer.count = hw.columns
        else:
            live.tiles_issued += 1
            sequencer.state = FINISH if live.tiles_issued == layer.tiles else FETCH
        sequencer.decoded += 1
    elif sequencer.state == SETTLE:
        sequencer.count -= 1
        if sequencer.count == 0:
            sequencer.state = TABLE if layer.table else FETCH
            sequencer.count = TABLE_BEATS // BURST_BEATS
    elif granted:
        sequencer.count -= 1
        if sequencer.count == 0:
            sequencer.state = FETCH
    return False
