"""Each preset's deepest logic path, after Icarus, Verilator and Yosys have accepted its Verilog.

A latch, a combinational loop or a second driver is an error. The units that have copies start and end in
registers, so each is mapped once, alone. Everything else is mapped as one flat design.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from hw.build import verilog, yosys
from hw.cosim import tools
from scheduler.hardware import PRESETS

# The inputs that reach a cell's outputs within a cycle, by the start of its type and of their names.
THROUGH = {"LUT": "I", "INV": "I", "CARRY": "", "RAM32": "ADDR", "RAM64": "ADDR", "DSP": ""}


def compile_with_simulators(source: str) -> None:
    lint = ["--lint-only", "-Wno-fatal", "-Wno-lint", "-Wno-style", "-Werror-LATCH", "-Werror-MULTIDRIVEN"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "design.v").write_text(source)
        for program, options in {"iverilog": ["-g2005"], "verilator": lint}.items():
            subprocess.run([tools.find(program), *options, "design.v"], cwd=folder, check=True)


def deepest_path(modules: dict[str, str], top: str) -> tuple[int, int, str]:
    """Its LUTs, its 4-bit carry blocks, and the net that it ends in."""
    design = "".join(text for name, text in modules.items() if name.split(".")[0] == top)
    boxes = [text for name, text in modules.items() if "." not in name and name != top == verilog.TOP]
    commands = [
        "read_verilog design.v",
        f"synth_xilinx -family xcup -top {top} -flatten -noiopad -noclkbuf -nowidelut",
        "check -assert; select -assert-none t:LD*",
        "write_json netlist.json",
    ]
    source = design + "".join(f"(* blackbox *) {text}" for text in boxes)
    netlist = json.loads(yosys.run(source, commands, "netlist.json"))["modules"][top]
    drivers = {}
    for cell in netlist["cells"].values():
        for kind, prefix in THROUGH.items():
            if cell["type"].startswith(kind):
                ports = {"input": [], "output": []}
                for port, bits in cell["connections"].items():
                    direction = cell["port_directions"][port]
                    ports[direction] += bits if direction == "output" or port.startswith(prefix) else []
                drivers |= dict.fromkeys(ports["output"], (kind, ports["input"]))

    @cache
    def depth(bit: int) -> tuple[int, int]:
        if bit not in drivers:
            return 0, 0
        kind, inputs = drivers[bit]
        luts, carries = max(map(depth, inputs), default=(0, 0))
        return luts + (kind not in ("CARRY", "DSP")), carries + (kind == "CARRY")

    end = max(drivers, key=depth, default=None)
    flops = [cell["connections"] for cell in netlist["cells"].values() if cell["type"].startswith("FD")]
    bits = {end, *(flop["Q"][0] for flop in flops if [end] in flop.values())}
    names = [
        name for name, net in netlist["netnames"].items() if not net["hide_name"] and bits & {*net["bits"]}
    ]
    return *depth(end), min(names, key=len, default=top)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=list(PRESETS))
    sys.setrecursionlimit(10_000)
    for name in parser.parse_args().presets:
        source = verilog.accelerator(PRESETS[name])
        compile_with_simulators(source)
        modules = verilog.modules(source)
        tops = [top for top in modules if "." not in top and "ram_style" not in modules[top]]
        luts, carries, net = max(deepest_path(modules, top) for top in tops)
        print(f"{name}: {luts} LUTs and {carries} carry blocks, ending in {net}", flush=True)


if __name__ == "__main__":
    main()
