"""The deterministic DRAM model. The RTL harnesses implement the same rules on the AXI ports.

While any burst has beats to move, credit grows by `dram_bytes_per_cycle`, and less than one beat of it
carries over; otherwise it is 0. A beat moves when there is credit for it: a write first, then a read. Reads
are served in order, from `dram_latency_cycles` after their address. A write is answered that long after its
last beat.
"""

from numpy.typing import NDArray

from scheduler import latency
from scheduler.hardware import CREDITS_A_BYTE
from sim.records import Record, record_type
from sim.timing.counters import seen, unit

BURST_SLOTS = 64  # at least `outstanding_bursts`
STATE = record_type("credit", "read_burst", "read_beat", "writes_ended")
READ = record_type("ready", "beats", "client", "yields")


@unit
def step(
    dram: Record, live: Record, history: NDArray, now: int, hw: Record, reads: NDArray, answers: NDArray
) -> None:
    """Answers a write, and moves the beats that there is credit for."""
    past = seen(history, now, 1)
    writing = live.beats_written < past.beats_claimed
    reading = dram.read_burst < seen(history, now, latency.READ_ADDRESS).reads_issued
    price = hw.beat_bytes * CREDITS_A_BYTE
    dram.credit = min(dram.credit, price - 1) + hw.dram_credits_per_cycle if writing or reading else 0
    if live.writes_answered < dram.writes_ended and answers[live.writes_answered & (BURST_SLOTS - 1)] <= now:
        live.writes_answered += 1
    if writing and dram.credit >= price:
        dram.credit -= price
        live.beats_written += 1
        if live.beats_written == past.beats_claimed:
            answers[dram.writes_ended & (BURST_SLOTS - 1)] = now + hw.dram_latency_cycles
            dram.writes_ended += 1
    if reading and dram.credit >= price:
        burst = reads[dram.read_burst & (BURST_SLOTS - 1)]
        if burst.ready <= now:
            dram.credit -= price
            live.beats_read += 1
            dram.read_beat += 1
            if dram.read_beat == burst.beats:
                dram.read_burst += 1
                dram.read_beat = 0
