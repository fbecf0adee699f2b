"""build.tcl under tclsh, with the stand-in for Vivado in vivado.tcl."""

import os
import subprocess
from pathlib import Path

import pytest

from hw.build import templates
from hw.build.export import export
from scheduler.hardware import PRESETS

BOARD_PARTS = {
    "ultra96": "avnet-tria:ultra96v2:part0:1.3",
    "kv260": "xilinx.com:kv260_som:part0:1.4",
    "zcu104": "xilinx.com:zcu104:part0:1.1",
}
RESULTS = ("dyscnn.bit", "dyscnn.hwh", "vitis/dyscnn.xsa")
CLOCK = "set ps CONFIG.PSU__CRL_APB__PL0_REF_CTRL__"


@pytest.fixture
def folder(tmp_path):
    export(PRESETS["tiny"], tmp_path / "my [first] $board")
    return tmp_path / "my [first] $board"


def vivado(folder, *arguments, **outcome):
    usual = {"SETUP": "1.5", "HOLD": "0.000", "PROGRESS": "100%", "BOARDS": " ".join(BOARD_PARTS.values())}
    usual["LOG"] = "WARNING: [Synth 8-7129] Port rid in module dyscnn is either unconnected or has no load"
    command = ["tclsh", Path(__file__).with_name("vivado.tcl"), Path(folder.name, "build.tcl"), *arguments]
    return subprocess.run(
        command, cwd=folder.parent, env=os.environ | usual | outcome, capture_output=True, text=True
    )


def results(folder):
    return [(folder / name).read_text() for name in RESULTS if (folder / name).exists()]


def test_a_build_that_meets_timing_delivers_its_files(folder):
    run = vivado(folder)
    assert run.returncode == 0, run.stderr
    assert results(folder) == ["bit ", "hwh ", "xsa "]
    assert not (folder / "dyscnn.xsa").exists()  # PYNQ would not open the .bit
    assert list(folder.parent.iterdir()) == [folder]
    assert {
        CLOCK + "FREQMHZ 100",
        CLOCK + "SRCSEL IOPLL",
        "set dyscnn/s_axi/reg0 offset 0xA0000000",
        "connect ps/pl_clk0 dyscnn/aclk",
        "connect resets/peripheral_aresetn dyscnn/aresetn",
        "connect dyscnn/irq ps/pl_ps_irq0",
    } <= set(run.stdout.splitlines())


@pytest.mark.parametrize("hardware", PRESETS.values(), ids=PRESETS)
def test_each_port_reaches_its_own_hp_port(hardware, tmp_path):
    for name, text in templates.render(hardware).items():
        (tmp_path / name).write_text(text)
    ports = "".join(f", m_axi{port}_araddr" for port in range(hardware.ports))
    (tmp_path / "dyscnn.v").write_text(f"module dyscnn(aclk, aresetn, irq, s_axi_araddr{ports});")
    run = vivado(tmp_path)
    assert run.returncode == 0, run.stderr
    lines = run.stdout.splitlines()
    assert f"set current_project board_part {BOARD_PARTS[hardware.board]}" in lines
    for port in range(hardware.ports):
        assert f"connect dyscnn/m_axi{port} ps/S_AXI_HP{port}_FPD" in lines
        assert f"set ps CONFIG.PSU__SAXIGP{port + 2}__DATA_WIDTH {8 * hardware.lanes}" in lines


def test_another_clock_replaces_the_results_and_is_reported_as_the_dividers_make_it(folder):
    vivado(folder)
    run = vivado(folder, "281")
    assert CLOCK + "FREQMHZ 281" in run.stdout
    assert "Timing is met at 250.0 MHz" in run.stdout
    assert results(folder) == ["bit 281", "hwh 281", "xsa 281"]


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        ({"SETUP": "-0.001"}, "Timing is not met at 250.0 MHz: setup slack -0.001 ns"),
        ({"SETUP": "-1.0"}, "try -tclargs 200\n"),
        ({"HOLD": "-0.001"}, "hold slack -0.001 ns"),
        ({"SETUP": ""}, "not constrained"),
        ({"PROGRESS": "40%"}, "runme.log"),
        ({"LOG": "WARNING: [Synth 8-6430] The Block RAM may get memory collision error"}, "wrong results"),
        ({"BOARDS": ""}, "xhub::install [xhub::get_xitems *:Ultra96v2:*]"),
    ],
)
def test_a_failed_build_keeps_the_last_good_results(folder, outcome, message):
    vivado(folder, "125")
    run = vivado(folder, "250", **outcome)
    assert run.returncode == 1
    assert message in run.stderr
    assert results(folder) == ["bit 125", "hwh 125", "xsa 125"]


@pytest.mark.parametrize("arguments", [["fast"], ["0"], ["-5"], ["334"], ["NaN"], ["100", "200"], ["[exit]"]])
def test_a_bad_clock_is_refused_before_any_work(folder, arguments):
    run = vivado(folder, *arguments)
    assert run.returncode == 1
    assert "one clock in MHz, from 1 to 333" in run.stderr
    assert not (folder / "dyscnn_build").exists()


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("dyscnn/irq", "dyscnn/interrupt", "there is no pin dyscnn/interrupt"),
        ("M_AXI_GP1 0", "M_AXI_GP1 1", "ps/M_AXI_HPM1_FPD is not connected"),
        ("-include_bit", "-with_bit", "has no option -with_bit"),
    ],
)
def test_the_stand_in_notices_mistakes(folder, right, wrong, message):
    script = folder / "build.tcl"
    script.write_text(script.read_text().replace(right, wrong))
    assert message in vivado(folder).stderr
