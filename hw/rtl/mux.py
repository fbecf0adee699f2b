"""The look-ahead, look-aside MUX."""

from typing import Any

from amaranth import Value

from hw.rtl.parts import choose
from scheduler.hardware import Hardware


def options_of(hw: Hardware, window: Any, lane: int) -> list[Any]:
    """Returns what each MUX option gives a lane from `window[step][lane]`."""
    return [window[step][(lane + offset) % hw.lanes] for step, offset in hw.mux]


def look_ahead_mux(hw: Hardware, window: Any, lane: int, select: Value) -> Value:
    """Returns what a lane reads from the window.

    The generator picks a weight with it, and the array that weight's activation with the same select.
    """
    return choose(select, options_of(hw, window, lane))
