"""Runs a Program: its outputs, and the cycles that DySCNN takes for each layer."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import islice

import torch
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from scheduler.hardware import BURST_BEATS, Hardware
from scheduler.program.image import Program, to_beats, to_image
from scheduler.runtime.backend import ProgramRun
from sim import values
from sim.cycles import clock_layer, measure_layer
from sim.decode import Decoder
from sim.records import hardware_record

TIMING_THREADS = 2  # the second takes over the values' core when those are done first
REORDER_BEATS = 256 * BURST_BEATS  # few enough to stay in the cache


def simulate(program: Program, hardware: Hardware) -> ProgramRun:
    """Runs a Program on the circuit that it was made for. The DRAM and the clock of `hardware` may differ."""
    decoder, record = Decoder(program, hardware), hardware_record(hardware)
    memory = to_beats(program.activations, hardware)
    with _cores_for_timing() as timing:
        pending = []
        for label, layer in zip(program.layers, decoder.layers(), strict=True):
            pending.append(timing.submit(measure_layer, label, layer, hardware, label is program.layers[0]))
            values.run_layer(layer, record, memory, decoder.activations_start)
        for start in range(0, len(memory), REORDER_BEATS):  # in place: fresh pages cost more than the copy
            beats = memory[start : start + REORDER_BEATS]
            beats[:] = to_image(beats, hardware).reshape(beats.shape)
    layers = tuple(future.result() for future in pending)
    return ProgramRun(program, memory.reshape(-1), sum(layer.cycles for layer in layers), layers)


def trace_layer(program: Program, hardware: Hardware, index: int, cycles: int) -> NDArray:
    """Returns `sim.timing.counters.COUNTERS` at the end of each of a layer's first `cycles`."""
    layer = next(islice(Decoder(program, hardware).layers(), index, None))
    return clock_layer(layer, hardware, index == 0, cycles)[0].trace


@contextmanager
def _cores_for_timing() -> Iterator[ThreadPoolExecutor]:
    """Takes cores from PyTorch, whose threads spin while one of them waits for a core.

    OpenMP's limit holds for this thread alone, whereas `torch.set_num_threads` would reach the caller's
    others.
    """
    threads = torch.get_num_threads()
    with (
        _openmp().limit(limits=max(1, threads - TIMING_THREADS)),
        ThreadPoolExecutor(min(threads, TIMING_THREADS)) as pool,
    ):
        yield pool


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
