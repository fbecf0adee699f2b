"""Joins the units, arbitrates their reads and runs the clock until a layer ends.

While a filter group is replayed, often only the fetcher and the array move. The other units are then not
stepped, until a counter that they watch changes. A trace steps every unit in every cycle.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sim.records import Record, kernel
from sim.timing import (
    arbiter,
    array,
    descriptors,
    dram,
    fetcher,
    generator,
    input_loader,
    reader,
    residual,
    samples,
    sequencer,
    store,
    unpacker,
    walker,
    weight_loader,
    writer,
)
from sim.timing.counters import COUNTERS, HISTORY, seen, unit

_UNITS = np.dtype(
    [
        ("live", COUNTERS),
        ("arbiter", arbiter.STATE),
        ("dram", dram.STATE),
        ("reader", reader.STATE),
        ("sequencer", sequencer.STATE),
        ("descriptors", descriptors.STATE),
        ("weight_loader", weight_loader.STATE),
        ("unpacker", unpacker.STATE),
        ("generator", generator.STATE),
        ("input_loader", walker.STATE),
        ("fetcher", fetcher.STATE),
        ("array", array.STATE),
        ("residual", residual.STATE),
        ("store", store.STATE),
        ("writer", walker.STATE),
    ],
    align=True,
)


def _resting_fields() -> NDArray[np.intp]:
    """Returns the indices of the fields of `_UNITS` that stand still while only the fetcher and the array
    work.
    """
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
    """Times one layer alone, since every unit is idle between layers. The `first` also fetches the header."""
    states = np.zeros(2, _UNITS)  # now, and a while ago
    causes = np.zeros(len(array.CAUSES), np.int64)
    units = states[0]
    units["sequencer"]["headers"] = first
    history = np.zeros(HISTORY, COUNTERS)
    reads = np.zeros(dram.BURST_SLOTS, dram.READ)
    answers = np.zeros(dram.BURST_SLOTS, np.int64)
    trace = np.zeros(traced_cycles, COUNTERS)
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
def _arbitrate(units: Record, history: NDArray, now: int, hw: Record) -> int:
    """Returns the client that is granted now. Picks the next, and registers what the clients want."""
    state = units.arbiter
    granted = state.picked
    state.picked = reader.NOBODY
    if granted == reader.NOBODY and reader.is_free(units.reader, units.live, history, now, hw):
        urgent = input_loader.is_urgent(units.input_loader, history, now)
        input_asks = walker.offers(units.input_loader, now)
        state.picked = arbiter.pick(state, input_asks, urgent, walker.offers(units.residual.walk, now))
    state.sequencer = sequencer.request(units.sequencer, units.live, history, now)
    state.descriptor = descriptors.wants_burst(units.descriptors, history, now, hw)
    state.weights = weight_loader.wants_burst(units.weight_loader, history, now, hw)
    state.residual_room = residual.has_room(units.residual, history, now, hw)
    return granted


@unit
def _grant(
    units: Record, now: int, hw: Record, layer: Record, tiles: NDArray, reads: NDArray, client: int
) -> None:
    """Takes a client's request, and gives it to the reader."""
    yields = 0
    if client == reader.WEIGHTS:
        beats, yields = weight_loader.take_burst(units.weight_loader, hw, layer)
    elif client == reader.INPUT:
        beats, yields = input_loader.take_burst(units.input_loader, layer)
    elif client == reader.RESIDUAL:
        beats = residual.take_burst(units.residual, layer)
    elif client == reader.DESCRIPTOR:
        beats = descriptors.take_burst(units.descriptors, hw, tiles)
    else:
        beats = sequencer.burst(units.sequencer, hw)
    reader.issue(units.reader, units.live, now, hw, reads, client, beats, yields)


@unit
def _others_rest(states: NDArray) -> bool:
    """Returns whether only the fetcher and the array have moved since the last call.

    Calls are `HISTORY` cycles apart, which outlasts any delay but DRAM's. So what stood still stays so.
    """
    fields = states.view(np.int64)
    live = states[0].live
    still = True
    earlier = fields[len(fields) // 2 :]
    for index in _RESTING:
        still &= earlier[index] == fields[index]
        earlier[index] = fields[index]
    return still and live.reads_done == live.reads_issued and live.writes_answered == live.writes_issued


@unit
def _watched(live: Record) -> int:
    """Returns a total that grows whenever the fetcher or the array does what another unit can see."""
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
    """Runs the clock until the layer ends. Returns the cycles between its samples."""
    units = states[0]
    live = units.live
    now = 0
    period = samples.FIRST_PERIOD
    done = resting = False
    while not done:
        if resting:
            watched = _watched(live)
            next_sample = (now | period - 1) + 1
            while resting and now < next_sample:
                fetcher.step(units.fetcher, live, history, now, hw, layer, tiles)
                causes[array.step(units.array, live, history, now, hw, layer, tiles, groups, advances)] += 1
                latest = seen(history, now, 0)
                latest.entries_fetched = live.entries_fetched
                latest.words_used = live.words_used
                now += 1
                resting = _watched(live) == watched
            history[(now - 1) & (HISTORY - 1)] = live
        else:
            client = _arbitrate(units, history, now, hw)
            input_loader.step(units.input_loader, history, now, tiles)
            residual.step(units.residual, history, now, layer, tiles)
            weight_loader.step(units.weight_loader, history, now, groups)
            if client != reader.NOBODY:
                _grant(units, now, hw, layer, tiles, reads, client)
            granted = client == reader.INSTRUCTION or client == reader.TABLE
            done = sequencer.step(units.sequencer, live, history, now, hw, layer, granted)
            dram.step(units.dram, live, history, now, hw, reads, answers)
            reader.deliver(units.reader, live, history, now, hw, reads)
            unpacker.step(units.unpacker, live, history, now, hw, layer, groups, takes_beat)
            generator.step(units.generator, live, history, now, hw, layer, groups, advances)
            fetcher.step(units.fetcher, live, history, now, hw, layer, tiles)
            causes[array.step(units.array, live, history, now, hw, layer, tiles, groups, advances)] += 1
            store.step(units.store, live, history, now, hw, layer, tiles)
            writer.step(units.writer, live, history, now, hw, layer, tiles)
            history[now & (HISTORY - 1)] = live
            if now < len(trace):
                trace[now] = live
            now += 1
            resting = now & (HISTORY - 1) == 0 and now > len(trace) and _others_rest(states)
        if done or now & (period - 1) == 0:
            period = samples.take(totals, period, now, causes, live)
    return period
