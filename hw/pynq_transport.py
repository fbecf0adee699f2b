"""The driver's transport on a Zynq board that runs PYNQ."""

import time
from pathlib import Path

import numpy as np

from hasi.errors import InputError
from scheduler.program.image import Bytes

CELL = "dyscnn"  # the accelerator's name in the block design
POLL_S = 1e-4
CLOCK_TOLERANCE = 1.001


class PynqTransport:
    """Loads the bitstream, which needs its .hwh file beside it."""

    def __init__(self, bitstream: str | Path) -> None:
        try:
            import pynq
        except ImportError as error:
            raise InputError(
                "the board backend runs on a Zynq board, in PYNQ's Python environment"
            ) from error
        for path in (Path(bitstream), Path(bitstream).with_suffix(".hwh")):
            if not path.is_file():
                raise InputError(f"there is no {path}; build.tcl from 'hasi verilog' makes it")
        if (archive := Path(bitstream).with_suffix(".xsa")).exists():
            raise InputError(
                f"PYNQ cannot open {bitstream} while {archive} is beside it; move that file away"
            )
        self._pynq, self._overlay = pynq, pynq.Overlay(str(Path(bitstream).resolve()))
        if CELL not in self._overlay.ip_dict:
            raise InputError(f"{bitstream} has no accelerator named {CELL!r}")
        cell = self._overlay.ip_dict[CELL]
        self._registers = pynq.MMIO(cell["phys_addr"], cell["addr_range"])
        self._limit_clock()

    def _limit_clock(self) -> None:
        """Slows the clock if it would run faster than it was built for.

        PYNQ copies only the clock's divisors, so a faster PLL from the firmware would overclock it.
        """
        built_mhz = float(
            self._overlay.ip_dict["ps"]["parameters"]["PSU__CRL_APB__PL0_REF_CTRL__ACT_FREQMHZ"]
        )
        clocks = self._pynq.Clocks
        if clocks.fclk0_mhz > built_mhz * CLOCK_TOLERANCE:
            clocks.fclk0_mhz = built_mhz
        if clocks.fclk0_mhz > built_mhz * CLOCK_TOLERANCE:  # it takes the nearest rate that it can make
            raise InputError(
                f"the bitstream met timing at {built_mhz:g} MHz, but the board's nearest clock is "
                f"{clocks.fclk0_mhz:g} MHz; build it for 100, 125 or 250 MHz"
            )

    def read(self, offset: int) -> int:
        return int(self._registers.read(offset))

    def write(self, offset: int, value: int) -> None:
        self._registers.write(offset, value)

    def allocate(self, size_bytes: int) -> tuple[Bytes, int]:
        try:
            self._buffer = self._pynq.allocate((size_bytes,), np.uint8)
        except (RuntimeError, MemoryError) as error:
            raise InputError(
                f"the model needs {size_bytes >> 20} MiB of contiguous memory; raise the boot option cma="
            ) from error
        return np.asarray(self._buffer), int(self._buffer.device_address)

    def flush(self, start: int, end: int) -> None:
        self._buffer[start:end].flush()

    def invalidate(self, start: int, end: int) -> None:
        self._buffer[start:end].invalidate()

    def pause(self) -> None:
        time.sleep(POLL_S)
