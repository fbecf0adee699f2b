"""What a sweep found: each design's cycles, its estimated resources, and whether another beats it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean

from hasi.report.front import on_front
from hasi.report.pareto import RESOURCES
from hw.build.estimate import estimate
from scheduler.hardware import Hardware
from sim.sweep.grid import Design, Grid, sparsity_text
from sim.sweep.points import PointRecord

OK, INVALID, DOES_NOT_FIT = "ok", "invalid", "does not fit"


@dataclass(frozen=True)
class DesignResult:
    number: int  # from 1
    settings: dict[str, str]  # what was varied
    sparsity: str
    hardware: Hardware | None
    status: str
    cause: str = ""  # of any status but OK
    timings: tuple[PointRecord, ...] = ()  # one for each repeat, if OK
    resources: dict[str, float] = field(default_factory=dict)  # estimated
    exceeds: tuple[str, ...] = ()  # what its board has too little of
    pareto: bool = False  # among the designs of its sparsity, in mean cycles and every resource

    @property
    def cycles(self) -> float | None:
        return fmean(timing.cycles for timing in self.timings) if self.timings else None


@dataclass(frozen=True)
class Sweep:
    model: str
    synthetic: bool  # the weights are made up: a topology has none, and a file may lack its own
    base: Hardware
    seed: int
    repeats: int
    resumed: int  # points that an earlier run had finished
    designs: tuple[DesignResult, ...]

    @property
    def host_ops(self) -> dict[str, str]:
        """The kind of each layer that the cycles leave out, by name."""
        return next((design.timings[0].host_ops for design in self.designs if design.timings), {})


def judge_designs(grid: Grid, timings: Mapping[int, PointRecord]) -> tuple[DesignResult, ...]:
    """Gives each design its status. One that leaves to the host a layer which another runs does not fit."""
    spills = [set(timing.spilled) for timing in timings.values() if not timing.fault]
    unavoidable = set.intersection(*spills) if spills else set()
    results = []
    for index, design in enumerate(grid.designs):
        points = range(index * grid.repeats, (index + 1) * grid.repeats) if design.hardware else ()
        results.append(_judge(index + 1, design, tuple(timings[point] for point in points), unavoidable))
    rivals = defaultdict(list)
    for result in results:
        if result.timings:
            rivals[result.sparsity].append(result)
    front = set()
    for group in rivals.values():
        best = on_front([(each.cycles or 0, *each.resources.values()) for each in group])
        front |= {each.number for each, is_best in zip(group, best, strict=True) if is_best}
    return tuple(replace(result, pareto=result.number in front) for result in results)


def _judge(
    number: int, design: Design, timings: tuple[PointRecord, ...], unavoidable: set[str]
) -> DesignResult:
    hardware = design.hardware
    result = DesignResult(
        number, design.settings, sparsity_text(design.rate), hardware, INVALID, design.fault
    )
    if not hardware:
        return result
    demands = estimate(hardware)
    causes = [timing.fault for timing in timings if timing.fault] + [
        f"layer {name!r} does not fit, as {cause}"
        for name, cause in timings[0].spilled.items()
        if name not in unavoidable
    ]
    return replace(
        result,
        status=DOES_NOT_FIT if causes else OK,
        cause=causes[0] if causes else "",
        timings=() if causes else timings,
        resources={name: demands[name].estimated for name in RESOURCES},
        exceeds=tuple(name for name, d in demands.items() if d.exceeded),
    )
