"""Compiles the RTL and its C++ harness with Verilator."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from hasi.cache import cached
from hasi.errors import InputError
from hw.build import verilog
from hw.cosim import tools
from scheduler.hardware import Hardware

HARNESS = Path(__file__).with_name("harness.cpp")
# Verilator would specialise every element pair for the signals that drive it. With its inputs kept as
# variables and its functions cut short, the copies come out identical and are merged, to a tenth of the code.
_CONFIGURATION = "`verilator_config\n" + "".join(
    f'public_flat_rw -module "dyscnn_element_pair" -var "{port}"\n'
    for port in ("window", "step", "add", "finish", "clear")
)


def build(
    hardware: Hardware, source: str | None = None, *, traced: bool = False, optimise: bool = True
) -> Path:
    """Returns the harness's executable, compiled on first use. `source` replaces the design's Verilog."""
    verilator = tools.find("verilator")
    source = source or verilog.accelerator(hardware)
    ports = " ".join(f"X({port})" for port in range(hardware.ports))
    defines = {"PORTS(X)": ports, "PORT_COUNT": hardware.ports, "LANES": hardware.lanes}
    files = {
        "dyscnn.vlt": _CONFIGURATION,
        "dyscnn.v": source,
        "harness.cpp": HARNESS.read_text(),
        "ports.h": "".join(f"#define {name} {value}\n" for name, value in defines.items()),
    }
    level = "-O1" if optimise and not traced else "-O0"
    options = [
        *("--cc", "--exe", "--build", "-j", "0", "--top-module", verilog.TOP, "-o", "harness"),
        *("-Wno-fatal", "-Wno-lint", "-Wno-style", "--x-initial", "unique", "--x-assign", "fast"),
        *("--output-split-cfuncs", "100", "-MAKEFLAGS", f"OPT_FAST={level} OPT_GLOBAL=-O0"),
        *(["--trace"] if traced else []),
    ]
    executable = cached("harness", files, options, tools.version("verilator"))
    if executable.exists():
        return executable
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryDirectory(dir=executable.parent) as staging:
        for file, text in files.items():
            Path(name, file).write_text(text)
        command = [verilator, *options, "dyscnn.vlt", "dyscnn.v", "harness.cpp"]
        built = subprocess.run(command, cwd=name, env=tools.environment(), capture_output=True, text=True)
        if built.returncode:
            raise InputError(
                f"{verilator} could not build the RTL. It must be version 5 or later, with make and a C++ "
                f"compiler. It said: {built.stderr[-2000:]}"
            )
        os.replace(shutil.copy(Path(name, "obj_dir", "harness"), staging), executable)
    return executable
