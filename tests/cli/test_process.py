"""The command as a process: closed pipes, Ctrl-C, damaged caches and read-only homes."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from amaranth import Module
from amaranth.lib import wiring

import hasi as package
from hasi.errors import AcceleratorError
from hw.build.verilog import convert

pytestmark = pytest.mark.usefixtures("pattern_files")

COMMAND = [sys.executable, "-c", "from hasi.cli.main import main; main()"]
STUCK = """
import numba, signal
from hasi.api import topology
from hasi.cli.main import main

@numba.njit("i8(i8)", nogil=True)
def forever(n):
    while n % 2:
        n = n * 3 + 2
    return n

def stuck(*arguments, **options):
    print("running", flush=True)
    forever(1)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
topology.simulate_topology = stuck
main(["simulate", "net.csv"])
"""
KERNEL = """
import numpy
from scheduler.compiler.profiler import profile_layer
print(profile_layer(numpy.int8([[3, 0]])).active[0, 1])
"""


def test_a_closed_pipe_costs_neither_the_file_nor_the_exit_code():
    reader, writer = os.pipe()
    os.close(reader)
    command = [*COMMAND, "verilog", "--hardware", "huge.toml", "-o", "out", "--json", "out.json"]
    Path("huge.toml").write_text("version = 2\nlanes = 64")
    finding = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    nothing = subprocess.run([*COMMAND, "--help"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (finding.returncode, finding.stderr, nothing.returncode, nothing.stderr) == (1, b"", 0, b"")
    assert json.loads(Path("out.json").read_text())["exceeded"]


def test_ctrl_c_stops_a_kernel_that_never_returns():
    Path("net.csv").write_text("Layer,M,N,K\nfc,4,4,4")
    with subprocess.Popen(
        [sys.executable, "-c", STUCK], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        try:
            assert process.stdout.readline() == b"running\n"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[1].strip() == b"Interrupted."
        finally:
            process.kill()
    assert process.returncode == 130


def run_kernel(**environment):
    inherited = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    done = subprocess.run([sys.executable, "-c", KERNEL], env=inherited | environment, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"1\n", b"")


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [("nbi", lambda data: data[:9]), ("nbc", lambda data: data[:-999] + bytes(500) + data[-499:])],
)
def test_a_damaged_kernel_cache_heals(tmp_path, suffix, damage):
    run_kernel(XDG_CACHE_HOME=str(tmp_path))
    (entry,) = tmp_path.rglob(f"*.{suffix}")
    entry.write_bytes(damaged := damage(entry.read_bytes()))
    run_kernel(XDG_CACHE_HOME=str(tmp_path))
    assert entry.read_bytes() != damaged


def test_a_home_that_cannot_be_written_gets_a_private_cache(tmp_path):
    run_kernel(
        HOME=str(tmp_path / "names.txt"), TMPDIR=str(tmp_path)
    )  # not even root can write inside a file
    (private,) = tmp_path.glob("hasi-*")
    assert (private.stat().st_mode & 0o777, len(list(private.rglob("*.nbc")))) == (0o700, 1)


def test_a_users_own_scheduler_is_named_and_not_run():
    Path("scheduler.py").write_text("raise SystemExit(9)")
    done = subprocess.run([sys.executable, "-m", "sim.run", "net.onnx"], capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert "scheduler.py hides" in done.stderr


@pytest.mark.parametrize(
    ("error", "code", "traceback"),
    [
        (AcceleratorError("it stopped"), 4, False),
        (MemoryError(), 2, False),
        (OSError(36, "File name too long", "x"), 2, False),
        (EOFError(), 4, True),
        (BrokenPipeError(32, ""), 4, True),
    ],
)
def test_no_failure_exits_with_1(hasi, monkeypatch, error, code, traceback):
    def fail(*arguments, **options):
        raise error

    monkeypatch.setattr("hasi.api.inspect.inspect", fail)
    outcome = hasi("inspect", "net.onnx")
    assert (outcome.code, "Traceback" in outcome.err) == (code, traceback)


def test_the_version(hasi):
    assert hasi("--version").out == f"hasi {package.__version__}\n"


def test_rates_at_the_very_edge_of_their_range_work(hasi):
    edge, model = 1 - 1e-13, ("net.onnx", "--profile", "net.json", "--seed", 2**128)
    assert hasi("calibrate", "net.onnx", "--images", "images.npz", "--fpr", edge, "-o", "net.json").code == 0
    attack = ("attack", *model, "--images", "images.npz", "--count", 2)
    assert (
        "of 2 fool" in hasi(*attack, "--attack", "eot", "--rms", 1e300, "--iterations", 20, "-o", "wild").out
    )
    assert hasi(*attack, "--attack", "cw-l2", "-o", "made").code == 0
    sets = ("--benign", "images.npz", "--adversarial", "made", "--hardware", "tiny")
    assert hasi("evaluate", *model, *sets, "--method", "margin", "--matched-fpr", edge).code == 0


class WireThrough(wiring.Component):
    a: wiring.In(1)
    b: wiring.Out(1)

    def elaborate(self, platform):
        m = Module()
        m.d.comb += self.b.eq(self.a)
        return m


def test_verilog_is_made_without_a_home(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", home := str(tmp_path / "file" / "cache"))
    monkeypatch.setenv("AMARANTH_USE_YOSYS", "builtin")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert "module wire_through" in convert(WireThrough(), "wire_through")
    assert os.environ["XDG_CACHE_HOME"] == home
