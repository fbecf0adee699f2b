"""The fetcher: reads an entry a cycle from the input buffer into every column's staging window."""

from numpy.typing import NDArray

from scheduler import latency
from scheduler.hardware import STAGING_ENTRIES
from sim.records import Record, record_type
from sim.timing import descriptors, input_loader
from sim.timing.counters import seen, unit

STATE = record_type("entries", "groups_fetched", "group")


@unit
def step(
    fetcher: Record, live: Record, history: NDArray, now: int, hw: Record, layer: Record, tiles: NDArray
) -> None:
    """Starts a group, or fetches its next entry while the staging windows have room."""
    # Room is judged a cycle ahead, so it must be for two entries.
    fetched = seen(history, now, latency.COUNTER + 1).entries_fetched
    used = seen(history, now, latency.ISSUE + latency.COUNTER + 1).words_used
    if fetcher.entries == 0:
        if (
            live.tiles_fetched < seen(history, now, input_loader.DELAY).tiles_loaded
            and fetcher.groups_fetched < seen(history, now, descriptors.DELAY).descriptors_arrived
        ):
            replays = -(-tiles[live.tiles_fetched].pixels // hw.columns)
            fetcher.entries = replays * layer.kernel[0] * layer.kernel[1] * layer.tap_entries
    elif fetched * hw.refill_words - used <= (STAGING_ENTRIES - 2) * hw.refill_words:
        live.entries_fetched += 1
        fetcher.entries -= 1
        if fetcher.entries == 0:
            fetcher.groups_fetched += 1
            fetcher.group += 1
            if fetcher.group == tiles[live.tiles_fetched].groups:
                live.tiles_fetched += 1
                fetcher.group = 0
