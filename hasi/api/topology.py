"""A SCALE-Sim topology on the simulated accelerator. It has cycles, but no label and no verdict."""

from dataclasses import dataclass
from typing import Any

from hasi.api.results.simulation import SavedSimulation, topology_facts
from hasi.model.topology import Topology
from hasi.progress import Progress, no_progress
from scheduler.hardware import Hardware
from scheduler.runtime.noise import parse_sparsity
from sim.topology import DEFAULT_SEED, spares_ends, time_topology


@dataclass(frozen=True)
class TopologySimulation(SavedSimulation):
    spares_ends: bool  # a noisy pass leaves the first and last rows as they are

    def facts(self) -> dict[str, Any]:
        return topology_facts(self)


def simulate_topology(
    topology: Topology,
    sparsity: str | float = "dense",
    *,
    hardware: Hardware | None = None,
    seed: int | None = None,
    grouping: bool = True,
    host_masks: bool = False,
    progress: Progress = no_progress,
) -> TopologySimulation:
    """Times a dense pass, and a noisy one if `sparsity` is a rate.

    `adaptive` has no confidence to adapt to.
    """
    hardware, seed = hardware or Hardware(), DEFAULT_SEED if seed is None else seed
    rate = parse_sparsity(sparsity)
    rates: list[float | None] = [None, rate] if isinstance(rate, float) else [None]
    passes = time_topology(
        topology, rates, hardware, seed, grouping=grouping, host_masks=host_masks, progress=progress
    )
    return TopologySimulation(topology.name, hardware, seed, host_masks, tuple(passes), spares_ends(topology))
