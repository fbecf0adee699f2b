"""Resource use against the board's budget."""

from hw.build.synthesis import Synthesis
from hw.build.synthesis import synthesise as synth

__all__ = ["Synthesis", "synth"]
