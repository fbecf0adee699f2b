"""Chooses the ranges, gains and look-up tables that put the least noise on the model's output.

A range trades the rounding of most values against the clipping of a few. Each error counts by how strongly
its channel moves the output, as a share of the output's variance.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod

import numpy as np
import torch
from numpy.typing import NDArray

from hasi.model import ops
from hasi.model.floating import ACTIVATIONS
from hasi.model.graph import INPUT, Graph, Node
from hasi.model.int8.arithmetic import MAX_TABLES
from hasi.model.int8.refinement import PLAIN, Refinement, gain, level
from hasi.model.quantise.channels import FIXED, Channels
from hasi.model.quantise.formats import sharing_groups
from hasi.model.quantise.statistics import BINS, Histogram

CLIPPING_WEIGHT = 2  # neighbours clip together, so their errors add up where those of rounding cancel
ERASING_WEIGHT = 16  # so do those of values that round to 0, like the dip of a SiLU, which networks rely on
COHERENT_PIXELS = 500  # a flat region rounds all one way, so rounding counts double in a map of this size
# A channel that matters less than its tensor's foremost one gets a wider range than it needs, by this power
# of the ratio. Otherwise the weights that read it would shrink to a few steps.
HEADROOM_POWER = 0.1
LEAST_IMPORTANCE = 1 / 64  # of the foremost channel's, so that one which the images never woke keeps a range
TABLES_MUST_SAVE = 5e-4  # of the output's variance, to be worth a stop for the host

Doubles = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Choice:
    ranges: Mapping[str, float]
    refinement: Refinement = PLAIN
    noise: Mapping[str, float] = field(default_factory=dict)  # by tensor, its predicted share of the variance
    hindered: tuple[str, ...] = ()  # tensors that would gain from scales of their own, if their ties let them

    def noisiest(self, count: int = 3) -> str:
        """Names the layers that cause most of the noise, with their shares of it."""
        total, names = sum(self.noise.values()), sorted(self.noise, key=self.noise.__getitem__, reverse=True)
        return ", ".join(f"{name} ({self.noise[name] / total:.0%})" for name in names[:count] if total)


def choose_ranges(
    graph: Graph,
    channels: Channels,
    histograms: dict[str, Histogram],
    sensitivity: dict[str, Doubles],
    input_bounds: tuple[float, float],
) -> Choice:
    chooser = _Chooser(graph, channels, histograms, sensitivity, input_bounds)
    levels = {name: tuple(each.tolist()) for name, each in chooser.levels.items() if each.any()}
    refinement = Refinement(input_bounds[0] >= 0, levels, chooser.centres)
    return Choice(chooser.ranges, refinement, chooser.noise, tuple(chooser.hindered))


class _Chooser:
    def __init__(
        self,
        graph: Graph,
        channels: Channels,
        histograms: dict[str, Histogram],
        sensitivity: dict[str, Doubles],
        input_bounds: tuple[float, float],
    ) -> None:
        self._histograms, self._nodes = histograms, {node.name: node for node in graph.nodes}
        self._sensitivity = {
            name: sensitivity[name].reshape(len(each.shares), -1).sum(1) for name, each in histograms.items()
        }
        self.ranges, self.noise = dict.fromkeys(graph.shapes, 0.0), dict[str, float]()
        self.centres: dict[str, tuple[int, ...]] = {}
        self.hindered: list[str] = []
        self._shapes = graph.shapes
        self._tables = {node.name for node in channels.tables}
        shifted = {node.inputs[0] for node in channels.tables}
        groups, self._errors = [], dict[str, Doubles]()
        for group, element in sharing_groups(graph, input_bounds[0] >= 0):
            if members := [name for name in group if name in histograms and name not in shifted]:
                groups.append((group, members))
                self._errors |= {name: self._error(name, np.iinfo(element.dtype).max) for name in members}

        gains = np.zeros(1 + max(ties.max() for ties in channels.ties.values()))
        for _, members in groups:
            wanted = {name: self._wanted_ranges(name) for name in members}
            widest = max(each.max() for each in wanted.values())
            for name in members:
                np.maximum.at(gains, channels.ties[name], wanted[name] / widest)
        choices = {node.name: self._table_ranges(node, channels) for node in channels.tables}
        for name, table_ranges in choices.items():
            gains[channels.ties[name]] = table_ranges / table_ranges.max()
            for pool in channels.pools.get(name, ()) if not np.ptp(table_ranges) else ():
                gains[channels.ties[pool]] = 1  # so that it stays in one stage with the table
        gains[FIXED] = 1
        self.levels = {name: level(gains[ties]) for name, ties in channels.ties.items()}
        for name in set(graph.shapes) - {name for group, _ in groups for name in group}:
            del self.levels[name]  # it is never stored, or its table sets it below
        input_peak = max(map(abs, input_bounds))
        for group, members in groups:
            self.ranges |= dict.fromkeys(group, self._shared_range(members, input_peak))
            joined = any(isinstance(self._nodes[name].op, ops.Concat) for name in set(group) - {INPUT})
            if INPUT in group and joined and self.ranges[INPUT] > 2 * input_peak:
                self.hindered.append(INPUT)
        for node in channels.tables:
            self._place_table_input(node, choices[node.name])

    def _error(self, name: str, steps: int) -> Doubles:
        """Returns (channels, bins): the noise that each channel causes if its range ends with that bin."""
        histogram, sensitivity = self._histograms[name], self._sensitivity[name][:, None]
        shares, values, step = histogram.shares.sum(1), histogram.middles[:, None], histogram.edges / steps
        clipped, erased = (
            np.maximum(values - histogram.edges, 0),
            values * (values < step / 2) * (name in self._tables),
        )
        errors = shares @ (
            CLIPPING_WEIGHT * clipped**2 + ERASING_WEIGHT * erased**2 + self._rounding(name, step)
        )
        floor = 1e-9 * sensitivity.max() or 1e-30  # so that even a channel of no effect has a best range
        return errors * (sensitivity + floor)

    def _rounding(self, name: str, step: Doubles) -> Doubles:
        return step**2 / 12 * (1 + prod(self._shapes[name][1:]) / COHERENT_PIXELS)

    def _wanted_ranges(self, name: str) -> Doubles:
        needed = self._histograms[name].edges[self._errors[name].argmin(1)]
        slopes = np.sqrt(self._sensitivity[name]) + 1e-30
        foremost = (needed * slopes).max()
        importance = np.maximum(needed * slopes / foremost, LEAST_IMPORTANCE)
        return np.minimum(importance ** (1 - HEADROOM_POWER) * foremost / slopes, needed.max())

    def _shared_range(self, members: list[str], input_peak: float) -> float:
        """Returns the range, at a gain of 1, for tensors that share a scale."""
        candidates = np.unique([self._histograms[name].edges for name in members])
        op = self._nodes[members[0]].op if members[0] != INPUT else None
        if INPUT in members:  # no pixel may clip, whatever the sample held
            candidates = np.append(input_peak, candidates[candidates > input_peak] if members[1:] else [])
        elif (
            not members[1:] and isinstance(op, ops.Activation) and op.kind == "clip" and op.parameters[0] == 0
        ):
            candidates = np.minimum(candidates, op.parameters[1] or 1)  # its saturation is then the clip
        noise = {}
        for name in members:
            errors, edges = self._errors[name], self._histograms[name].edges
            ends = gain(self.levels[name][: len(errors), None]) * candidates
            beyond = np.maximum(ends / edges[-1], 1) ** 2
            places = np.minimum(np.searchsorted(edges, 0.97 * ends), BINS - 1)
            noise[name] = (np.take_along_axis(errors, places, 1) * beyond).sum(0)
        best = np.argmin(np.sum(list(noise.values()), axis=0))
        self.noise |= {name: float(each[best]) for name, each in noise.items()}
        return float(candidates[best])

    def _table_ranges(self, node: Node, channels: Channels) -> Doubles:
        """Returns each channel's output range: one of a few if that saves enough noise, or else 1 for all."""
        errors, edges = self._errors[node.name], self._histograms[node.name].edges
        covers = edges >= 0.97 * self._wanted_ranges(node.name)[:, None]
        costs = np.where(covers, (self._sensitivity[node.name][:, None] + 1e-30) * edges**2, np.inf)
        chosen = [int(costs.sum(0).argmin())]
        for _ in range(MAX_TABLES - 1):  # adds the range that helps most, and then moves each earlier one
            chosen.append(chosen[0])
            for place in reversed(range(len(chosen))):
                others = costs[:, chosen[:place] + chosen[place + 1 :]].min(1, keepdims=True)
                chosen[place] = int(np.minimum(others, costs).sum(0).argmin())
        places = np.array(chosen)[costs[:, chosen].argmin(1)]
        saved = errors.sum(0).min() - np.take_along_axis(errors, places[:, None], 1).sum()
        if saved >= TABLES_MUST_SAVE:
            if node.name in channels.splittable:
                return edges[places]
            self.hindered.append(node.name)
        return np.ones(len(errors))

    def _place_table_input(self, node: Node, choices: Doubles) -> None:
        """Spreads the 256 entries of each table over the inputs at which the activation changes."""
        name, op = node.inputs[0], node.op
        assert isinstance(op, ops.Activation)
        histogram, signs = self._histograms[name], np.array([[1.0], [-1.0]])

        def apply(magnitudes: Doubles) -> Doubles:
            return ACTIVATIONS[op.kind](torch.from_numpy(signs * magnitudes), *op.parameters).numpy()

        middles, edges = histogram.middles, histogram.edges
        lost = (apply(middles)[:, :, None] - apply(edges)[:, None]) ** 2 * (middles[:, None] > edges)
        slopes = (apply(1.05 * middles) - apply(0.95 * middles)) / (0.1 * middles)
        weighted = histogram.shares * (self._sensitivity[node.name][:, None, None] + 1e-30)
        tops, bottoms, self.noise[name] = np.zeros(len(choices)), np.zeros(len(choices)), 0.0
        for choice in np.unique(choices):
            shares = weighted[choices == choice].sum(0)
            above, below = CLIPPING_WEIGHT * np.einsum("sm,sme->se", shares, lost)
            rounding = (shares * slopes**2).sum() * self._rounding(name, (edges[:, None] + edges) / 255)
            errors = above[:, None] + below + rounding
            top, bottom = np.unravel_index(errors.argmin(), errors.shape)
            tops[choices == choice], bottoms[choices == choice] = edges[top], edges[bottom]
            self.noise[name] += float(errors.min())
        widths = tops + bottoms
        self.ranges[name], self.levels[name] = float(widths.max() * 127 / 255), level(widths / widths.max())
        centres = np.rint((tops - bottoms) / 2 / (widths.max() / 255 * gain(self.levels[name])))
        self.centres[name] = tuple(centres.astype(int).tolist())
