from itertools import pairwise

import pytest

from hasi.api.topology import simulate_topology
from hasi.model.topology import Row, Sizes, Topology
from sim import timeline


@pytest.fixture(scope="module")
def result():
    rows = Row("a", 2, Sizes(30, 30, (3, 3), 64, 64)), Row("b", 3, Sizes(1, 1, (1, 1), 8, 2))
    return simulate_topology(Topology("net", rows), 0.5)


def select(events, **fields):
    return [event for event in events if fields.items() <= event.items()]


def test_slices_abut_to_the_nanosecond(result):
    events = timeline.timeline(result, {"masks": "synthetic"})["traceEvents"]
    for track, names in ((timeline.PASSES, ["dense", "noisy"]), (timeline.LAYERS, ["a", "b", "a", "b"])):
        slices = select(events, ph="X", tid=track)
        spans = [(round(each["ts"] * 1000), round(each["dur"] * 1000)) for each in slices]
        assert [each["name"] for each in slices] == names
        assert all(sum(span) == following[0] for span, following in pairwise(spans))
        assert sum(spans[-1]) == round(result.total_cycles / 0.3)
    assert select(events, name="noisy")[0]["args"]["masks"] == "synthetic"


@pytest.mark.parametrize("intervals", [1, 30, timeline.MAX_INTERVALS])
def test_the_area_under_each_counter_is_what_the_simulator_counted(result, monkeypatch, intervals):
    monkeypatch.setattr(timeline, "MAX_INTERVALS", intervals)
    events = timeline.timeline(result, {})["traceEvents"]
    layers = [layer for one in result.passes for layer in one.layers]

    def area(name, series):
        steps = pairwise(select(events, ph="C", name=name))
        return sum(a["args"][series] * (b["ts"] - a["ts"]) * result.hardware.clock_mhz for a, b in steps)

    for cause in layers[0].stalls:
        assert area("Cycles, %", cause) / 100 == pytest.approx(
            sum(each.stalls[cause] for each in layers), abs=6
        )
    read, written = (area("DRAM bytes a cycle", series) for series in ("read", "written"))
    assert written == pytest.approx(2 * (28 * 28 + 1) * 64, rel=0.005)
    assert read + written == pytest.approx(sum(each.dram_bytes for each in layers), rel=0.005)
    assert len(select(events, name="Cycles, %")) <= max(intervals, len(layers)) + 1
