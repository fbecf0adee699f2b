"""Simulated cycles of whole networks on `zcu104`: dense passes, their stalls, and each feature's worth.

Every pass is checked against the int8 executor, and against its compute and memory bounds.
"""

import argparse
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache

import numpy as np
from markdown_table import print_table

from hasi.api.deployment.inference import prepare
from hasi.api.models import load_model
from hasi.model.int8.host import quantise_input
from hasi.model.integer import execute
from hasi.passes import LayerRun
from scheduler.compiler.planner import make_plan
from scheduler.hardware import MUX_PATTERNS, PRESETS, Hardware
from scheduler.runtime.noise import draw_noise
from scheduler.runtime.online import Scheduler
from sim.simulator import simulate
from sim.timing.array import CAUSES

BASE = PRESETS["zcu104"]
RATE = 0.5
NO_MUX = replace(BASE, mux=MUX_PATTERNS["none"])
# The same window as the preset's, so that only look-aside sets the two apart.
AHEAD_ONLY = replace(BASE, mux=tuple((step, 0) for step in range(BASE.depth)))
DENSE = {
    "as built": BASE,
    "half the DRAM bandwidth": replace(BASE, dram_gb_per_s=BASE.dram_gb_per_s / 2),
    "an eighth of each buffer": replace(
        BASE, input_buffer_bytes=1 << 18, output_buffer_bytes=1 << 16, weight_buffer_steps=128
    ),
}
# Features are added one by one, then taken away. The values are (hardware, grouping, on-chip thresholds).
ABLATION = {
    "host masks, no skipping": (NO_MUX, False, False),
    "+ look-ahead": (AHEAD_ONLY, False, False),
    "+ look-aside": (BASE, False, False),
    "+ grouping": (BASE, True, False),
    "+ on-chip thresholds (as built)": (BASE, True, True),
    "as built, less grouping": (BASE, False, True),
    "as built, less look-aside": (AHEAD_ONLY, True, True),
    "as built, less look-aside and look-ahead": (NO_MUX, True, True),
}

Layers = tuple[LayerRun, ...]


def checked_passes(name: str) -> Callable[..., Layers]:
    """Every noisy pass shares one seeded draw."""
    inference = prepare(load_model(name), "dense", None, BASE, None)
    model, tables = inference.deployment.model, inference.deployment.tables
    image = quantise_input(model, inference.deployment.preprocessing.normalise(inference.pixels))
    thresholds = {False: {}, True: draw_noise(tables, RATE, BASE.rows, np.random.default_rng(0)).thresholds}
    expected = {noisy: execute(model, image, chosen) for noisy, chosen in thresholds.items()}

    @cache
    def run(noisy: bool, hardware: Hardware, grouping: bool = True, on_chip: bool = True) -> Layers:
        scheduler = Scheduler(make_plan(model, hardware), tables)
        program = scheduler.program(image, thresholds[noisy], grouping=grouping, on_chip=on_chip)
        result = simulate(program, hardware)
        np.testing.assert_array_equal(program.read(result.activations), expected[noisy])
        for layer in result.layers:
            assert layer.cycles * hardware.macs >= layer.active_macs, layer
            assert layer.cycles * hardware.dram_bytes_per_cycle >= layer.dram_bytes, layer
        return result.layers

    return run


def cycles(layers: Iterable[LayerRun], op: str | None = None) -> int:
    return sum(layer.cycles for layer in layers if op in (None, layer.op))


def totals(layers: Layers) -> list[str]:
    active_macs = sum(layer.active_macs for layer in layers if layer.op == "conv")
    utilisation = active_macs / (cycles(layers, "conv") * BASE.macs)
    megabytes = sum(layer.dram_bytes for layer in layers) / 1e6
    return [f"{cycles(layers):,}", f"{cycles(layers, 'conv'):,}", f"{utilisation:.1%}", f"{megabytes:.0f}"]


def stall_rows(name: str, layers: Layers) -> Iterable[list[str]]:
    for op in (None, *dict.fromkeys(layer.op for layer in layers)):
        chosen, total = [layer for layer in layers if op in (None, layer.op)], cycles(layers, op)
        stalls = [sum(layer.stalls[cause] for layer in chosen) for cause in CAUSES[1:]]
        yield [name, op or "all", f"{total:,}", *(f"{n / total:.1%}" for n in (total - sum(stalls), *stalls))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["vgg16", "resnet50"])
    dense, stalls, ablation = [], [], []
    for name in parser.parse_args().models:
        run = checked_passes(name)
        dense += [[name, setting, *totals(run(False, hardware))] for setting, hardware in DENSE.items()]
        stalls += stall_rows(name, run(False, BASE))
        for setting, options in ABLATION.items():
            layers = run(True, *options)
            speed_up = cycles(run(False, BASE), "conv") / cycles(layers, "conv")
            ablation.append([name, setting, *totals(layers), f"{speed_up:.2f}x"])
    headers = ["Model", "Design", "Cycles", "In convolutions", "Their utilisation", "DRAM MB"]
    print_table("Dense passes", headers, dense)
    print_table("What the array does in a dense pass", ["Model", "Layers", "Cycles", *CAUSES], stalls)
    print_table(f"Noisy passes at rate {RATE}", [*headers, "Convolutions against dense"], ablation)


if __name__ == "__main__":
    main()
