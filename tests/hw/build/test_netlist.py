from hw.build.netlist import Extreme, Netlist


def cell(kind, outputs, parameters=None, **inputs):
    directions = dict.fromkeys(inputs, "input") | dict.fromkeys(outputs, "output")
    return {
        "type": kind,
        "connections": inputs | outputs,
        "port_directions": directions,
        "parameters": parameters,
    }


def module(cells, names=None, **ports):
    ports = {
        name: {"direction": "output" if name == "y" else "input", "bits": bits}
        for name, bits in ports.items()
    }
    netnames = {name: {"hide_name": 0, "bits": [bit]} for name, bit in (names or {}).items()}
    return {"cells": cells, "ports": ports, "netnames": netnames}


TWO_LUTS = module(
    {"first": cell("LUT2", {"O": [3]}, I0=[2], I1=[2]), "second": cell("INV", {"O": [4]}, I=[3])},
    a=[2],
    y=[4],
)


def design(middle):
    """A register, a unit, `middle` from bit 4 to bit 5, the same unit again, and a register."""
    cells = {
        "source": cell("FDRE", {"Q": [3]}, C=[2], D=["0"], CE=["1"]),
        "before": cell("unit", {"y": [4]}, a=[3]),
        "middle": middle,
        "after": cell("unit", {"y": [6]}, a=[5]),
        "sink": cell("FDRE", {"Q": [7]}, C=[2], D=[6], CE=[3]),
    }
    return Netlist({"top": module(cells, {"source": 3, "sink": 7}), "unit": TWO_LUTS}, "top")


def test_a_path_runs_through_units_carry_chains_and_distributed_ram():
    assert design(cell("CARRY4", {"O": [5]}, S=[4])).deepest_path() == Extreme(4, "sink")
    assert design(cell("RAM32M16", {"DOA": [5]}, ADDRA=[4])).deepest_path() == Extreme(5, "sink")
    assert design(cell("DSP48E2", {"P": [5]}, {"PREG": "00"}, A=[4])).deepest_path() == Extreme(4, "sink")


def test_a_path_ends_at_a_register_in_a_dsp_or_a_ram():
    assert design(cell("DSP48E2", {"P": [5]}, {}, A=[4])).deepest_path().count == 2
    assert design(cell("RAM32M16", {"DOA": [5]}, DIA=[4])).deepest_path().count == 3  # its read, and a unit
    assert design(cell("RAMB36E2", {"DOUTADOUT": [5]}, ADDRARDADDR=[4])).deepest_path().count == 2


def test_fan_out_counts_pins_in_every_unit_but_not_the_clock():
    middle = cell("RAMB36E2", {"DOUTADOUT": [5]}, CLKARDCLK=[2], CLKBWRCLK=[2])
    assert design(middle).largest_fan_out() == Extreme(3, "source")
