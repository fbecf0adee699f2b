"""The files that go with the Verilog: Vivado script, constraints, register map and hardware description."""

from dataclasses import asdict

import jinja2

from hw import register_map
from hw.build import literals
from scheduler import hardware_file
from scheduler.boards import BOARDS
from scheduler.hardware import Hardware
from scheduler.program import format

# A preset's clock is an assumption. This one asks far less of place and route, and the IOPLL divides
# to it exactly from both of its usual rates, 1000 and 1500 MHz.
BUILD_MHZ = 100
MAX_MHZ = 333  # of the processing system's AXI ports
REGISTER_BASE = 0xA000_0000  # where the window of M_AXI_HPM0_FPD starts
BOARD_NAMES = {"ultra96": "Ultra96v2", "kv260": "kv260_som", "zcu104": "zcu104"}  # in AMD's board store
FILES = ("build.tcl", "dyscnn.xdc", "dyscnn.h", "registers.md", "dyscnn.toml")


def render(hardware: Hardware) -> dict[str, str]:
    """Returns the text of each of `FILES`."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("hw.build", "assets"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters.update(
        hex=lambda value, digits: f"0x{value:0{digits}X}",
        c_string=literals.c_string,
        toml_value=literals.toml_value,
        markdown_text=literals.markdown_text,
    )
    facts = {
        "hardware": hardware,
        "settings": {"version": hardware_file.FORMAT.version, **asdict(hardware)},
        "board": BOARDS[hardware.board],
        "board_name": BOARD_NAMES[hardware.board],
        "default_mhz": BUILD_MHZ,
        "max_mhz": MAX_MHZ,
        "map": register_map,
        "register_base": REGISTER_BASE,
        "register_bytes": 1 << register_map.REGISTER_BITS,
        "version": format.VERSION,
    }
    return {name: templates.get_template(f"{name}.j2").render(facts) for name in FILES}
