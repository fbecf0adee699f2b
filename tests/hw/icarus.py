"""Runs a cocotb coroutine on Icarus and brings its result, or its failure, back to pytest.

pytest imports this module to call `run`. The simulator imports it again and finds `_scenario`.
"""

import os
import pickle
import tempfile
from functools import cache
from pathlib import Path
from unittest.mock import patch

import cocotb
from cocotb.clock import Clock
from cocotb.simtime import get_sim_time
from cocotb.triggers import with_timeout
from cocotb_tools.runner import get_runner

from hw.cosim import tools

PERIOD_NS = 10
PRIMITIVES = Path(__file__).with_name("primitives.v").read_text()
LIMIT_CYCLES = 200_000  # a scenario that hangs fails here


@cache
def _compiled(source, top):
    """The runner, and the folder that holds its build until the interpreter exits."""
    folder = tempfile.TemporaryDirectory()
    design = Path(folder.name, "design.v")
    design.write_text(source)
    runner = get_runner("icarus")
    # As SystemVerilog, the `always @*` blocks that Amaranth writes would not run at time 0.
    runner.build(
        sources=[design],
        hdl_toplevel=top,
        build_dir=folder.name,
        build_args=["-g2005"],
        timescale=("1ns", "1ns"),
    )
    return runner, folder


def run(source, top, scenario, *arguments):
    """What `await scenario(dut, *arguments)` returns. All of these travel by pickle."""
    tools.find("iverilog")
    environment = tools.environment() | {
        "COCOTB_LOG_LEVEL": "WARNING",
        "GPI_LOG_LEVEL": "WARNING",
        "COCOTB_RANDOM_SEED": "0",
    }
    with patch.dict(os.environ, environment), tempfile.TemporaryDirectory() as name:
        os.environ.pop("PYTEST_CURRENT_TEST", None)  # or the runner would exit on a failure
        folder = Path(name)
        (folder / "scenario").write_bytes(pickle.dumps((scenario, arguments)))
        runner, _ = _compiled(source, top)
        runner.test(__name__, top, test_dir=folder, log_file=folder / "log", extra_env=_REWRITE_TESTS_ONLY)
        if not (folder / "result").exists():
            raise AssertionError((folder / "log").read_text())
        return pickle.loads((folder / "result").read_bytes())


_REWRITE_TESTS_ONLY = {"COCOTB_REWRITE_ASSERTION_FILES": "tests/hw/*.py"}


def start_clock(signal):
    Clock(signal, PERIOD_NS, "ns", impl="gpi").start(start_high=False)


def cycle():
    return int(get_sim_time("ns")) // PERIOD_NS


def known(signal):
    """A signal's value, or None if any bit is X or Z."""
    try:
        return int(str(signal.value), 2)
    except ValueError:
        return None


@cocotb.test()
async def _scenario(dut):
    scenario, arguments = pickle.loads(Path("scenario").read_bytes())
    result = await with_timeout(scenario(dut, *arguments), LIMIT_CYCLES * PERIOD_NS, "ns")
    Path("result").write_bytes(pickle.dumps(result))
