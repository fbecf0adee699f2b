from dataclasses import replace

import pytest

from hw.build import synthesis, verilog
from hw.rtl.element import ElementPair
from hw.rtl.ram import Ram
from scheduler.boards import BOARDS, Resources
from scheduler.hardware import PRESETS

LATCH = "module dyscnn(input g, d, output reg q);\nalways @* if (g) q = d;\nendmodule\n"


def synthesise(monkeypatch, unit, copies, hardware):
    """A top level that holds only some copies of one unit."""
    instances = "".join(f"(* keep *) dyscnn_unit u{index} ();\n" for index in range(copies))
    source = f"module dyscnn();\n{instances}endmodule\n{verilog.convert(unit, 'dyscnn_unit')}"
    monkeypatch.setattr(verilog, "accelerator", lambda hardware: source)
    return synthesis.synthesise(hardware)


def test_a_dsp_multiplies_for_two_columns_and_copies_add_up(monkeypatch):
    hardware = PRESETS["ultra96"]
    result = synthesise(monkeypatch, ElementPair(hardware), 46, hardware)
    assert (result.used.dsp, result.exceeded) == (46 * hardware.lanes, ["dsp"])


@pytest.mark.parametrize(("preset", "luts_a_bit"), [("kv260", 1), ("zcu104", 2)])
def test_an_element_spends_luts_only_on_its_mux_and_its_last_adders(monkeypatch, preset, luts_a_bit):
    hardware = PRESETS[preset]
    result = synthesise(monkeypatch, ElementPair(hardware, primitives=True), 1, hardware)
    assert result.used.lut <= 18 * hardware.lanes * luts_a_bit + 180
    assert (result.used.dsp, result.logic_levels) == (hardware.lanes, 1)


@pytest.mark.parametrize(
    ("board", "style", "blocks"), [("kv260", "ultra", (0, 1)), ("ultra96", "block", (8, 0))]
)
def test_a_buffer_lands_in_the_boards_ram(monkeypatch, board, style, blocks):
    used = synthesise(monkeypatch, Ram(64, 4096, style, parts=8), 1, PRESETS[board]).used
    assert (used.bram, used.uram) == blocks


def test_a_latch_is_an_error(monkeypatch):
    monkeypatch.setattr(verilog, "accelerator", lambda hardware: LATCH)
    with pytest.raises((KeyError, RuntimeError), match=r"LDCE|[Ll]atch"):
        synthesis.synthesise(PRESETS["tiny"])


def test_the_command_names_what_does_not_fit(monkeypatch, hasi):
    budget = BOARDS["zcu104"].budget
    assert budget == Resources(184_320, 460_800, 1728, 312, 96)
    used = replace(budget, lut=budget.lut + 1)
    monkeypatch.setattr(
        "hasi.api.synth.synth", lambda *_: synthesis.Synthesis({"grid": used}, used, budget, 5, "a", 90, "b")
    )
    outcome = hasi("synth")
    assert outcome.code == 1
    assert "does not fit: LUT" in outcome.out
    assert hasi("synth", "--json", "-").json["fits"] is False
