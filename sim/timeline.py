"""A simulation as a timeline in the Chrome trace format, which Perfetto opens.

The simulator counts stalls and DRAM beats between samples, and does not keep their order. So passes and
layers are slices, while stall causes and DRAM traffic are counters that hold the mean of each interval.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hasi.passes import LayerRun
from scheduler.hardware import Hardware
from sim.simulation import SimulatedPasses
from sim.timing.array import CAUSES

VERSION = 1
MAX_INTERVALS = 20_000  # in a whole timeline, though every layer gets at least one
PASSES, LAYERS = 1, 2  # tracks

Event = dict[str, Any]


def timeline(timing: SimulatedPasses, notes: dict[str, str]) -> dict[str, Any]:
    """Returns the trace. Passes follow each other with no gap, since the host's time is not simulated."""
    hardware = timing.hardware
    events = [
        _event("M", "process_name", {"name": f"{timing.model} on {hardware.name}, simulated"}),
        _event("M", "thread_name", {"name": "Passes"}, tid=PASSES),
        _event("M", "thread_name", {"name": "Layers"}, tid=LAYERS),
    ]
    intervals, start = max(1, MAX_INTERVALS // sum(len(one.layers) for one in timing.passes)), 0
    for one in timing.passes:
        facts = {"cycles": one.cycles, "weights_dropped": one.realised_rate} | notes
        events.append(_event("X", one.kind, facts, tid=PASSES, **_span(start, one.cycles or 0, hardware)))
        for layer in one.layers:
            facts = {
                key: getattr(layer, key)
                for key in ("op", "cycles", "macs", "active_macs", "dram_bytes", "stalls")
            }
            events.append(_event("X", layer.name, facts, tid=LAYERS, **_span(start, layer.cycles, hardware)))
            events += _interval_means(layer, start, intervals, hardware)
            start += layer.cycles
    events += _counters(start, [0] * len(CAUSES), [0, 0], hardware)
    about = {"version": VERSION, "assumed_clock_mhz": hardware.clock_mhz}
    return {"traceEvents": events, "displayTimeUnit": "ns", "otherData": about}


def _event(phase: str, name: str, args: dict[str, Any], **fields: float) -> Event:
    return {"ph": phase, "name": name, "pid": 1, **fields, "args": args}


def _nanoseconds(cycles: int, hardware: Hardware) -> int:
    return round(cycles * 1000 / hardware.clock_mhz)


def _span(start: int, cycles: int, hardware: Hardware) -> dict[str, float]:
    """Returns a span in microseconds. Perfetto keeps whole nanoseconds, and drops slices that overlap."""
    first, last = _nanoseconds(start, hardware), _nanoseconds(start + cycles, hardware)
    return {"ts": first / 1000, "dur": (last - first) / 1000}


def _interval_means(layer: LayerRun, start: int, intervals: int, hardware: Hardware) -> Iterator[Event]:
    stride = -(-len(layer.samples) // intervals)
    samples = layer.samples[(len(layer.samples) - 1) % stride :: stride]  # always with the last
    totals = np.column_stack(
        [samples[field] for field in ("cycles", "beats_read", "beats_written", "causes")]
    )
    for cycles, read, written, *causes in np.diff(totals, axis=0, prepend=0).tolist():
        traffic = [beats * hardware.beat_bytes / cycles for beats in (read, written)]
        yield from _counters(start, [100 * count / cycles for count in causes], traffic, hardware)
        start += cycles


def _counters(cycle: int, shares: list[float], traffic: list[float], hardware: Hardware) -> Iterator[Event]:
    for name, series, values in (
        ("Cycles, %", CAUSES, shares),
        ("DRAM bytes a cycle", ("read", "written"), traffic),
    ):
        args = {key: round(value, 2) for key, value in zip(series, values, strict=True)}
        yield _event("C", name, args, ts=_nanoseconds(cycle, hardware) / 1000)
