"""Digests of what a sweep's results depend on, so that it never mixes results from different inputs."""

import inspect
from collections.abc import Sequence
from types import CodeType
from typing import Any

import numpy as np

from hasi.digests import code_digest, digest
from scheduler.runtime.grouping import Grouping, regroup
from sim.sweep.grid import Grid

PROBE_GROUPS = (1, 2, 7, 16, 64, 256)
_PLAIN = (int, float, str, bytes)


def simulator_digest() -> str:
    """Returns a digest of the installed code that turns a model and a design into cycles."""
    return code_digest("sim.sweep.points")


def grid_digests(grid: Grid) -> dict[str, str]:
    """Returns a digest of each input, by the name that a user knows it by."""
    groupings = {id(design.grouping): design.grouping for design in grid.designs}.values()
    return {
        "varied values": digest(list(grid.axes.items())),
        "base hardware": digest(grid.base),
        "sparsity": digest(list(dict.fromkeys(design.rate for design in grid.designs))),
        "grouping": digest([_grouping_traits(grouping, grid.rows) for grouping in groupings]),
        "host masks": digest(sorted({design.host_masks for design in grid.designs})),
        "repeats": digest(grid.repeats),
    }


def _grouping_traits(grouping: Grouping, heights: Sequence[int]) -> list[Any]:
    """Returns a function's code and constants, and its answers to fixed inputs, which show what it calls."""
    if not callable(grouping):
        return [grouping]
    traits: list[Any] = []
    if inspect.isfunction(grouping):
        outer = inspect.getclosurevars(grouping)
        named = sorted({**outer.globals, **outer.nonlocals, **(grouping.__kwdefaults__ or {})}.items())
        constants = [*(grouping.__defaults__ or ()), *(value for _, value in named)]
        traits += [_code_traits(grouping.__code__), [each for each in constants if isinstance(each, _PLAIN)]]
    rng = np.random.default_rng(0)
    for rows in heights:
        for groups in PROBE_GROUPS:
            for domain_groups in (groups, 4):
                active = rng.integers(0, 64 * groups, (groups, rows))
                traits.append(regroup(grouping, active, np.arange(groups) // domain_groups))
    return traits


def _code_traits(code: CodeType) -> list[Any]:
    """Leaves out the file and line numbers, so that a function may move."""
    inner = [_code_traits(each) for each in code.co_consts if isinstance(each, CodeType)]
    return [code.co_code, code.co_names, [each for each in code.co_consts if isinstance(each, _PLAIN)], inner]
