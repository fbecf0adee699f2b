"""The simulator's speed, as ratios to its peers in one run. Exits with 1 if it misses a target.

scalesim  VGG16's conv5_1 on 1024 MACs, against SCALE-Sim 3.0.0: CPU time without start-up, and memory
pass      a whole pass, values included, against a float32 PyTorch inference; and the host's share of it
startup   the warm main command against a script that only classifies the photo; and `hasi --help`
scaling   ResNet-50's convolutions at ten times the pixels

SCALE-Sim needs an environment of its own: pip install scalesim==3.0.0 numpy==2.3.5
"""

# Each measurement runs in a fresh process and imports what it needs, so that its peak memory is its own.
import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median
from time import perf_counter, process_time

RATE = 0.5
CONV5_1 = "16,16,3,3,512,512,1"  # SCALE-Sim has no padding, so the input includes it
TOPOLOGY = (
    "Layer name,IFMAP Height,IFMAP Width,Filter Height,Filter Width,Channels,Num Filter,Strides,\nlayer,{},\n"
)
# The MACs and buffers of `kv260`.
SCALESIM_CONFIG = """
[general]
run_name = layer
[architecture_presets]
ArrayHeight = 32
ArrayWidth = 32
IfmapSramSzkB = 1024
FilterSramSzkB = 256
OfmapSramSzkB = 512
IfmapOffset = 0
FilterOffset = 10000000
OfmapOffset = 20000000
Dataflow = {dataflow}
ReadRequestBuffer = 32
WriteRequestBuffer = 32
[layout]
IfmapCustomLayout = False
IfmapSRAMBankBandwidth = 10
IfmapSRAMBankNum = 10
IfmapSRAMBankPort = 2
FilterCustomLayout = False
FilterSRAMBankBandwidth = 10
FilterSRAMBankNum = 10
FilterSRAMBankPort = 2
[sparsity]
SparsitySupport = false
[run_presets]
InterfaceBandwidth = CALC
UseRamulatorTrace = False
"""
BARE_VGG16 = """
import sys, numpy, torch
from PIL import Image
from safetensors.torch import load_file
from torch.nn import functional

weights = load_file(sys.argv[1])
x = torch.tensor(numpy.asarray(Image.open(sys.argv[2]).resize((224, 224)))) / 255
x = ((x - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])).permute(2, 0, 1)[None]
for index in (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28):
    name = f"features.{index}"
    x = functional.conv2d(x, weights[f"{name}.weight"], weights[f"{name}.bias"], padding=1)
    x = functional.max_pool2d(x.relu(), 2) if index in (2, 7, 14, 21, 28) else x.relu()
for name in ("pre_logits.fc1", "pre_logits.fc2", "head.fc"):
    logits = functional.linear(x.flatten(1), weights[f"{name}.weight"].flatten(1), weights[f"{name}.bias"])
    x = logits.relu()
print(logits.argmax())
"""


def timed(works: dict[str, Callable[[], object]], repeats: int) -> dict[str, tuple[float, float]]:
    """Median wall and CPU seconds, after a round to warm up. They take turns, to meet the same load."""

    def once(work: Callable[[], object]) -> tuple[float, float]:
        wall, cpu = perf_counter(), cpu_s()
        work()
        return perf_counter() - wall, cpu_s() - cpu

    _, *rounds = [{name: once(work) for name, work in works.items()} for _ in range(1 + repeats)]
    return {name: (median(r[name][0] for r in rounds), median(r[name][1] for r in rounds)) for name in works}


def cpu_s() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return process_time() + children.ru_utime + children.ru_stime


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def in_process(measure: Callable[..., dict], *arguments: object, python: str = sys.executable) -> dict:
    call = json.dumps([measure.__name__, *arguments])
    output = subprocess.run([python, __file__, "--measure", call], check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output.splitlines()[-1])


def judge(label: str, value: float, unit: str, *, most: float = 0, least: float = 0) -> bool:
    met = value <= most if most else value >= least
    target = f"at most {most:g}" if most else f"at least {least:g}"
    print(f"  {label}: {value:,.2f}{unit} ({target}{unit}: {'met' if met else 'MISSED'})", flush=True)
    return met


def layer_in_scalesim(folder: str, dataflow: str) -> dict:
    from importlib.metadata import version

    from scalesim.scale_sim import scalesim

    os.chdir(folder)
    Path("layout.csv").write_text("Layer name,\n")
    Path("scale.cfg").write_text(SCALESIM_CONFIG.format(dataflow=dataflow))
    peer = scalesim(
        save_disk_space=True, verbose=False, config="scale.cfg", topology="layer.csv", layout="layout.csv"
    )
    started = process_time()
    peer.run_scale(top_path=".")
    seconds, macs = process_time() - started, int(peer.topo.get_layer_mac_ops(0))
    return {"cpu_s": seconds, "mib": peak_mib(), "macs": macs, "version": version("scalesim")}


def layer_in_hasi(folder: str, repeats: int) -> dict:
    """From weights to output values: the threshold table, tiling, the Program and the simulation."""
    from hasi.model.topology_csv import read_topology
    from scheduler.compiler.planner import make_plan
    from scheduler.compiler.profiler import profile_model
    from scheduler.compiler.tiling import choose_tiling
    from scheduler.hardware import PRESETS
    from scheduler.runtime.online import Scheduler
    from sim.simulator import simulate

    (row,), hardware = (
        read_topology(Path(folder, "layer.csv")).rows,
        replace(PRESETS["kv260"], columns=4),
    )  # 1024 MACs, as the peer has
    model, image = row.model(0), row.image(0)

    def work() -> int:
        choose_tiling.cache_clear()
        program = Scheduler(make_plan(model, hardware), profile_model(model)).program(image)
        return simulate(program, hardware).layers[0].active_macs

    return {"cpu_s": timed({"layer": work}, repeats)["layer"][1], "macs": work(), "mib": peak_mib()}


def against_scalesim(options: argparse.Namespace) -> list[bool]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "layer.csv").write_text(TOPOLOGY.format(options.layer))
        ours = in_process(layer_in_hasi, folder, options.repeats)
        peer = in_process(layer_in_scalesim, folder, options.dataflow, python=options.scalesim_python)
    assert ours["macs"] == peer["macs"], (ours, peer)
    print(f"The layer {options.layer}, {ours['macs']:,} multiply-adds, on 1024 MACs")
    for name, run in ((f"SCALE-Sim {peer['version']} ({options.dataflow}, no traces)", peer), ("HASI", ours)):
        print(f"  {name}: {run['cpu_s']:.4g} CPU-seconds, {run['mib']:,.0f} MiB")
    return [
        judge("speed", peer["cpu_s"] / ours["cpu_s"], "x", least=2000),
        judge("memory", ours["mib"] / peer["mib"], "x", most=1),
    ]


def passes_of(name: str, repeats: int) -> dict:
    import numpy as np
    import torch

    from hasi.api.deployment.inference import prepare
    from hasi.api.models import load_model
    from hasi.model.floating import FloatExecutor
    from hasi.model.int8.host import quantise_input
    from hasi.passes import run_one
    from scheduler.hardware import Hardware
    from scheduler.runtime.noise import draw_noise
    from scheduler.runtime.online import Scheduler
    from sim.backend import SimBackend

    model, hardware, rng = load_model(name), Hardware(), np.random.default_rng(0)
    inference = prepare(model, "dense", None, hardware, None)
    deployment, pixels = inference.deployment, inference.pixels
    floats, backend = deployment.preprocessing.normalise(pixels), SimBackend(deployment, 0)
    image, scheduler = quantise_input(deployment.model, floats), Scheduler(backend.plan, deployment.tables)
    executor, batch = (
        torch.inference_mode()(FloatExecutor(model.graph).__call__),
        torch.from_numpy(floats[None]),
    )

    def host(on_chip: bool) -> None:
        thresholds = draw_noise(deployment.tables, RATE, hardware.rows, rng).thresholds
        scheduler.program(image, thresholds, on_chip=on_chip)

    # PyTorch runs on its own, as it would for a user: after a pass it would find the caches cold.
    times = timed({"torch": lambda: executor(batch)}, repeats)
    times |= timed(
        {"dense": lambda: run_one(backend, pixels), "noisy": lambda: run_one(backend, pixels, RATE)}, repeats
    )
    mib = peak_mib()
    times |= timed({"on chip": lambda: host(True)}, repeats) | timed({"masks": lambda: host(False)}, repeats)
    return times | {"threads": torch.get_num_threads(), "mib": mib}


def against_pytorch(options: argparse.Namespace) -> list[bool]:
    verdicts = []
    for name in options.models:
        run = in_process(passes_of, name, 2 * options.repeats)
        wall, cpu = run["torch"]
        print(f"{name}: PyTorch takes {wall:.3f} s ({cpu:.3f} CPU-seconds) on {run['threads']} threads")
        for kind in ("dense", "noisy"):
            label = f"{kind} pass, {run[kind][0]:.3f} s ({run[kind][1]:.3f} CPU-seconds)"
            verdicts.append(judge(label, run[kind][0] / wall, "x", most=4))
        on_chip, masks = (1e3 * run[kind][0] for kind in ("on chip", "masks"))
        print(f"  the host's share of a noisy pass: {on_chip:.1f} ms, or {masks:.0f} ms making masks")
        print(f"  peak memory, the float model included: {run['mib']:,.0f} MiB")
    return verdicts


def vgg16_files() -> dict:
    from hasi.data.images import SAMPLE_PHOTO
    from hasi.model.weights import fetch_weights
    from hasi.model.zoo import NETWORKS

    return {
        "weights": str(fetch_weights(NETWORKS["vgg16"].repository, NETWORKS["vgg16"].revision)),
        "photo": str(SAMPLE_PHOTO),
    }


def against_a_bare_script(options: argparse.Namespace) -> list[bool]:
    def command(*arguments: object) -> Callable[[], object]:
        return lambda: subprocess.run(list(map(str, arguments)), check=True, stdout=subprocess.DEVNULL)

    commands = {
        "bare": command(sys.executable, "-c", BARE_VGG16, *in_process(vgg16_files).values()),
        "main": command(sys.executable, "-m", "sim.run", "vgg16", "--sparsity", "adaptive"),
        "help": command(Path(sys.executable).with_name("hasi"), "--help"),
    }
    bare, full, usage = timed(commands, options.repeats).values()
    print(f"A bare PyTorch script classifies the photo in {bare[0]:.2f} s ({bare[1]:.2f} CPU-seconds)")
    return [
        judge(
            f"the main command, {full[0]:.2f} s ({full[1]:.2f} CPU-seconds)", full[0] / bare[0], "x", most=2
        ),
        judge(f"hasi --help ({usage[1]:.2f} CPU-seconds)", usage[0], " s", most=0.5),
    ]


def trunk_at(height: int, width: int, repeats: int) -> dict:
    """The plan and a noisy pass of ResNet-50 up to its last pool, which is the part that takes any size."""
    from itertools import takewhile

    import numpy as np

    from hasi.detect.profile import SHIPPED, load_profile
    from hasi.model import zoo
    from hasi.model.graph import Graph
    from hasi.model.quantise.lowering import quantise
    from scheduler.compiler.planner import make_plan
    from scheduler.compiler.profiler import profile_model
    from scheduler.compiler.tiling import choose_tiling
    from scheduler.hardware import Hardware
    from scheduler.runtime.noise import draw_noise
    from scheduler.runtime.online import Scheduler
    from sim.simulator import simulate

    nodes = tuple(takewhile(lambda node: node.name != "avgpool", zoo.load("resnet50").nodes))
    model = quantise(
        Graph("trunk", (3, height, width), nodes), load_profile(SHIPPED / "resnet50.json").ranges
    )
    hardware, tables, rng = Hardware(), profile_model(model), np.random.default_rng(0)
    image = rng.integers(-128, 128, (height, width, 3), np.int8)
    thresholds = draw_noise(tables, RATE, hardware.rows, rng).thresholds

    def work() -> int:
        choose_tiling.cache_clear()
        program = Scheduler(make_plan(model, hardware), tables).program(image, thresholds)
        return sum(layer.macs for layer in simulate(program, hardware).layers)

    seconds, mib = timed({"pass": work}, repeats)["pass"][1], peak_mib()
    tracemalloc.start()
    macs = work()
    return {"macs": macs, "cpu_s": seconds, "mib": mib, "arrays": tracemalloc.get_traced_memory()[1] / 2**20}


def at_ten_times_the_pixels(options: argparse.Namespace) -> list[bool]:
    small, large = (in_process(trunk_at, *size, options.repeats) for size in ((224, 224), (448, 1120)))
    work = large["macs"] / small["macs"]
    print(f"ResNet-50's convolutions, planned and simulated, at 224x224 and at 448x1120: {work:g}x the MACs")
    labels = {
        "cpu_s": "CPU-seconds",
        "arrays": "MiB allocated at the peak",
        "mib": "MiB in the whole process",
    }
    return [
        judge(f"{small[key]:.4g} and {large[key]:.4g} {label}", large[key] / small[key], "x", most=work)
        for key, label in labels.items()
    ]


PARTS = {
    "scalesim": against_scalesim,
    "pass": against_pytorch,
    "startup": against_a_bare_script,
    "scaling": at_ten_times_the_pixels,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="left out, all of them")
    parser.add_argument("--scalesim-python", metavar="PATH", help="the Python of SCALE-Sim's environment")
    parser.add_argument(
        "--dataflow", choices=("os", "ws", "is"), default="ws", help="SCALE-Sim is fastest with ws"
    )
    parser.add_argument("--layer", default=CONV5_1, help="a topology's row, without its name")
    parser.add_argument("--models", nargs="+", default=["vgg16", "resnet50"])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--measure", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(globals()[options.measure[0]](*options.measure[1:])))
        return
    parts = options.parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"unknown part {min(unknown)!r}")
    if "scalesim" in parts and not options.scalesim_python:
        parser.error("the part scalesim needs --scalesim-python")
    verdicts = [met for part in parts for met in PARTS[part](options)]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
