"""The store path: reads a word of the output buffer a cycle, for each pool tap, and packs beats."""

from numpy.typing import NDArray

from scheduler import latency
from sim.records import Record, record_type
from sim.timing.counters import seen, unit

ROOM_DELAY = latency.COUNTER + 1  # queue room and residuals are judged a cycle ahead
STATE = record_type("pixels", "words", "reads", "next_start")


@unit
def step(
    store: Record, live: Record, history: NDArray, now: int, hw: Record, layer: Record, tiles: NDArray
) -> None:
    """Starts a drained tile, or reads its next tap."""
    if store.pixels == 0:
        drained = seen(history, now, hw.drain_latency + latency.COUNTER).tiles_drained
        if live.tiles_stored < drained and now >= store.next_start:
            tile = tiles[live.tiles_stored]
            store.pixels = tile.output_size[0] * tile.output_size[1]
            store.words = tile.words
        return
    if live.beats_stored - seen(history, now, ROOM_DELAY).beats_freed == hw.queue_beats:
        return
    if (
        layer.residual_offset
        and live.beats_stored == seen(history, now, latency.DELIVERY + ROOM_DELAY).residual_arrived
    ):
        return
    if store.reads == 0:
        words = min(store.words, hw.beat_bytes // hw.rows)
        store.words -= words
        store.reads = words * layer.pool_kernel[0] * layer.pool_kernel[1]
    store.reads -= 1
    if store.reads == 0:
        live.beats_stored += 1
        if store.words == 0:
            store.words = tiles[live.tiles_stored].words
            store.pixels -= 1
            live.tiles_stored += store.pixels == 0
            store.next_start = now + latency.STORE_START
