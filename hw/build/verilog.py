"""Amaranth to Verilog."""

import re
from importlib.metadata import version

from amaranth.back import verilog
from amaranth.lib import wiring

from hasi.cache import cache_for_tools, cached
from hasi.digests import code_digest
from hasi.files import write_whole
from hw.rtl.top import DySCNN
from scheduler.hardware import Hardware

TOP = "dyscnn"
# Nothing relies on zeroed RAM, UltraRAM cannot be initialised, and a line for every word bloats the file.
_MEMORY_CONTENTS = re.compile(r"^  initial begin\n(?:    .*\[\d+\] = .*;\n)+  end\n", re.MULTILINE)
# Amaranth names an array's elements `\word[3] `, which Yosys's LUT mapper confuses with bit 3 of `word`.
_ELEMENT_NAME = re.compile(r"\\\S*\[\S*")
_MODULE = re.compile(r"^module \\?([\w.$]+) ?\(.*?^endmodule\n", re.MULTILINE | re.DOTALL)


def convert(unit: wiring.Component, name: str) -> str:
    """Returns Verilog-2005 for the module `name` and all that it instantiates, free of local paths."""
    copied: dict[str, wiring.Component] = {}
    with cache_for_tools():
        texts = [verilog.convert(unit, name=name, platform=copied, emit_src=False)]
        texts += [verilog.convert(part, name=module, emit_src=False) for module, part in copied.items()]
    text = _MEMORY_CONTENTS.sub("", "\n".join(texts))
    return _ELEMENT_NAME.sub(lambda name: name[0].replace("[", ".").replace("]", ""), text)


def accelerator(hardware: Hardware) -> str:
    """Returns the whole design.

    Elaborating it is slow, so the text is cached under all that it depends on.
    """
    path = cached("verilog", hardware.digest, hardware.board, version("amaranth"), code_digest(__name__))
    if not path.exists():
        write_whole(path, convert(DySCNN(hardware), TOP).encode())
    return path.read_text()


def modules(source: str) -> dict[str, str]:
    """Returns each module's text, by name."""
    return {match[1]: match[0] for match in _MODULE.finditer(source)}
