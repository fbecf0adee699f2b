"""Joins the units, arbitrates their reads and runs the clock until a layer ends.

While a filter group is replayed, often only the fetcher and the array move. The other units are then not
stepped, until a counter that they watch changes. A trace steps every unit in every cycle.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scheduler import hardware
from scheduler.program import format
from sim.records import Record, kernel, record_type
from sim.timing import array, dram, fetcher, reader, samples, sequencer, store, walker, weights, writer
from sim.timing.counters import COUNTERS, HISTORY, seen, unit

_UNITS = np.dtype(
    [
        ("live", COUNTERS),
        ("asks", record_type("sequencer", "descriptor", "weights", "residual")),
        ("dram", dram.STATE),
        ("reader", reader.STATE),
        ("sequencer", sequencer.STATE),
        ("descriptors", weights.DESCRIPTORS),
        ("loader", weights.LOADER),
        ("unpacker", weights.UNPACKER),
        ("generator", weights.GENERATOR),
        ("input", walker.STATE),
        ("fetcher", fetcher.STATE),
        ("array", array.STATE),
        ("residual", walker.STATE),
        ("residual_claimed", np.int64),
        ("store", store.STATE),
        ("output", walker.STATE),
    ],
    align=True,
)


def _resting_fields() -> NDArray[np.intp]:
    """Indices of the fields of `_UNITS` that stand still while only the fetcher and the array work."""
    moving = np.zeros(1, _UNITS)
    moving["fetcher"] = moving["array"] = moving["live"]["entries_fetched"] = moving["live"]["words_used"] = 1
    return np.flatnonzero(moving.view(np.int64) == 0)


_RESTING = _resting_fields()


@dataclass(frozen=True)
class LayerTiming:
    causes: dict[str, int]  # cycles, by what the array did with them
    counters: dict[str, int]  # as the layer left them
    samples: NDArray
    trace: NDArray  # the counters at the end of each of the first cycles


def time_layer(
    hw: Record,
    layer: Record,
    tiles: NDArray,
    groups: NDArray,
    advances: NDArray,
    takes_beat: NDArray,
    *,
    first: bool,
    traced_cycles: int = 0,
) -> LayerTiming:
    """Every unit is idle between layers, so each is timed alone. The `first` also fetches the header."""
    states, causes = np.zeros(2, _UNITS), np.zeros(len(array.CAUSES), np.int64)  # now, and a while ago
    units = states[0]
    units["sequencer"]["headers"] = first
    history, reads = np.zeros(HISTORY, COUNTERS), np.zeros(dram.BURST_SLOTS, dram.READ)
    answers, trace = np.zeros(dram.BURST_SLOTS, np.int64), np.zeros(traced_cycles, COUNTERS)
    totals = np.zeros(samples.CAPACITY, samples.SAMPLE)
    period = _run(
        states, history, reads, answers, hw, layer, tiles, groups, advances, takes_beat, causes, totals, trace
    )
    cycles = int(causes.sum())
    return LayerTiming(
        dict(zip(array.CAUSES, causes.tolist(), strict=True)),
        dict(zip(COUNTERS.names or (), units["live"].tolist(), strict=True)),
        totals[: -(-cycles // period)],
        trace[:cycles],
    )


@unit
def _ask(units: Record, history: NDArray, now: int, hw: Record) -> None:
    """What the clients want now, the arbiter sees in the next cycle."""
    asks = units.asks
    asks.sequencer = sequencer.request(units.sequencer, units.live, history, now)
    asks.descriptor = weights.wants_descriptor(units.descriptors, history, now, hw)
    asks.weights = weights.wants_beats(units.loader, history, now, hw)
    queued = units.residual_claimed - seen(history, now, store.RESIDUAL_DELAY).beats_stored
    asks.residual = queued + hardware.BURST_BEATS <= hw.queue_beats


@unit
def _arbitrate(units: Record, history: NDArray, now: int) -> int:
    """The client whose burst goes next. An input tile that the array waits for overtakes the weights."""
    asks, input_asks = units.asks, walker.offers(units.input, now)
    if asks.sequencer != reader.NOBODY:
        return asks.sequencer
    if asks.descriptor:
        return reader.DESCRIPTOR
    if input_asks and units.input.tile == seen(history, now, 1).tiles_fetched:
        return reader.INPUT
    if asks.residual and walker.offers(units.residual, now):
        return reader.RESIDUAL
    if asks.weights:
        return reader.WEIGHTS
    return reader.INPUT if input_asks else reader.NOBODY


@unit
def _grant(
    units: Record, now: int, hw: Record, layer: Record, tiles: NDArray, reads: NDArray, client: int
) -> None:
    yields = 0
    if client == reader.WEIGHTS:
        beats = min(units.loader.left, hardware.BURST_BEATS)
        yields = weights.take_beats(units.loader, hw, layer)
    elif client == reader.INPUT:
        beats = walker.burst(units.input)
        yields = walker.advance(units.input, layer.input_row_stride, layer.input_run_stride)
    elif client == reader.RESIDUAL:
        beats = walker.burst(units.residual)
        units.residual_claimed += beats
        walker.advance(units.residual, layer.output_row_stride, layer.output_run_stride)
    elif client == reader.DESCRIPTOR:
        beats = -(-format.DESCRIPTOR_ROW_BYTES * hw.rows // hw.beat_bytes)
        weights.take_descriptor(units.descriptors, tiles)
    else:
        beats = sequencer.burst(units.sequencer, hw)
    reader.issue(units.reader, units.live, now, hw, reads, client, beats, yields)


@unit
def _start_walks(units: Record, history: NDArray, now: int, layer: Record, tiles: NDArray) -> None:
    past, walk = seen(history, now, 1), units.input
    if walk.beats == 0 and walk.tile < min(past.tiles_issued, past.tiles_fetched + 2):
        tile = tiles[walk.tile]
        walker.start(walk, now, tile.input_address, tile.input_size[0], tile.input_runs, tile.input_run_beats)
    walk = units.residual
    if layer.residual_offset and walk.beats == 0 and walk.tile < past.tiles_issued:
        tile = tiles[walk.tile]
        address = tile.output_address + layer.residual_offset
        walker.start(walk, now, address, tile.output_size[0], tile.output_runs, tile.output_run_beats)


@unit
def _others_rest(states: NDArray) -> bool:
    """Asked `HISTORY` cycles apart. That outlasts any delay but DRAM's, so what stood still stays so."""
    fields, live, still = states.view(np.int64), states[0].live, True
    earlier = fields[len(fields) // 2 :]
    for index in _RESTING:
        still &= earlier[index] == fields[index]
        earlier[index] = fields[index]
    return still and live.reads_done == live.reads_issued and live.writes_answered == live.writes_issued


@unit
def _watched(live: Record) -> int:
    """Grows whenever the fetcher or the array does something that another unit can see."""
    return live.tiles_fetched + live.steps_freed + live.groups_drained + live.tiles_drained


@kernel
def _run(
    states: NDArray,
    history: NDArray,
    reads: NDArray,
    answers: NDArray,
    hw: Record,
    layer: Record,
    tiles: NDArray,
    groups: NDArray,
    advances: NDArray,
    takes_beat: NDArray,
    causes: NDArray,
    totals: NDArray,
    trace: NDArray,
) -> int:
    units = states[0]
    live = units.live
    now = 0
    period = samples.FIRST_PERIOD
    done = resting = False
    while not done:
        if resting:
            watched, next_sample = _watched(live), (now | period - 1) + 1
            while resting and now < next_sample:
                fetcher.step(units.fetcher, live, history, now, hw, layer, tiles)
                causes[array.step(units.array, live, history, now, hw, layer, tiles, groups, advances)] += 1
                latest = seen(history, now, 0)
                latest.entries_fetched, latest.words_used = live.entries_fetched, live.words_used
                now, resting = now + 1, _watched(live) == watched
            history[(now - 1) & (HISTORY - 1)] = live
        else:
            free = reader.can_issue(units.reader, live, history, now, hw)
            client = _arbitrate(units, history, now) if free else reader.NOBODY
            _ask(units, history, now, hw)
            _start_walks(units, history, now, layer, tiles)
            weights.start_stream(units.loader, history, now, groups)
            if client != reader.NOBODY:
                _grant(units, now, hw, layer, tiles, reads, client)
            granted = client == reader.INSTRUCTION or client == reader.TABLE
            done = sequencer.step(units.sequencer, live, history, now, hw, layer, granted)
            dram.step(units.dram, live, history, now, hw, reads, answers)
            reader.deliver(units.reader, live, history, now, hw, reads)
            weights.unpack(units.unpacker, live, history, now, hw, layer, groups, takes_beat)
            weights.generate(units.generator, live, history, now, hw, layer, groups, advances)
            fetcher.step(units.fetcher, live, history, now, hw, layer, tiles)
            causes[array.step(units.array, live, history, now, hw, layer, tiles, groups, advances)] += 1
            store.step(units.store, live, history, now, hw, layer, tiles)
            writer.step(units.output, live, history, now, hw, layer, tiles)
            history[now & (HISTORY - 1)] = live
            if now < len(trace):
                trace[now] = live
            now += 1
            resting = now & (HISTORY - 1) == 0 and now > len(trace) and _others_rest(states)
        if done or now & (period - 1) == 0:
            period = samples.take(totals, period, now, causes, live)
    return period
