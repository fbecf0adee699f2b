"""The PYNQ transport, against a stand-in for PYNQ whose registers and DRAM are the RTL's."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from hasi.errors import InputError
from hw.cosim import harness, verilator
from hw.pynq_transport import PynqTransport
from tests.float_graphs import pictures
from tests.networks import TINY


class Buffer(np.ndarray):
    """Cached memory. As in PYNQ, a slice flushes and invalidates only itself."""

    def __array_finalize__(self, parent):
        self.dram, self.origin = getattr(parent, "dram", None), getattr(parent, "origin", None)

    def _behind(self):
        return self.dram[self.ctypes.data - self.origin :][: len(self)]

    def flush(self):
        self._behind()[:] = self

    def invalidate(self):
        self[:] = self._behind()


class Clocks:
    """A 1500 MHz PLL, divided by the 10 that a bitstream built for 1000 MHz asks for."""

    divisor = 10

    @property
    def fclk0_mhz(self):
        return 1500 / self.divisor

    @fclk0_mhz.setter
    def fclk0_mhz(self, mhz):
        self.divisor = round(1500 / mhz)


@pytest.fixture
def pynq(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for suffix in ("bit", "hwh"):
        (tmp_path / f"dyscnn.{suffix}").touch()
    with harness.launch(verilator.build(TINY), TINY) as rtl:

        def allocate(shape, dtype):
            buffer = np.zeros(shape, dtype).view(Buffer)
            (buffer.dram, buffer.device_address), buffer.origin = rtl.allocate(*shape), buffer.ctypes.data
            return buffer

        def read(offset):
            rtl.command("run", 500)
            return rtl.read(offset)

        parameters = {"PSU__CRL_APB__PL0_REF_CTRL__ACT_FREQMHZ": "99.999001"}
        cells = {"dyscnn": {"phys_addr": 0xA000_0000, "addr_range": 4096}, "ps": {"parameters": parameters}}
        module = SimpleNamespace(
            Overlay=lambda path: SimpleNamespace(ip_dict=cells),
            MMIO=lambda address, length: SimpleNamespace(read=read, write=rtl.write),
            allocate=allocate,
            Clocks=Clocks(),
            parameters=parameters,
        )
        monkeypatch.setitem(sys.modules, "pynq", module)
        yield module


def test_the_board_backend_gives_the_simulators_results(pynq, hasi, bundle_folder):
    np.savez("some.npz", images=pictures(3, seed=9))
    board, sim = (
        hasi("detect", bundle_folder, "some.npz", "--backend", name, "--seed", 1, "--json", "-")
        for name in ("board", "sim")
    )
    assert board.json["images"] == sim.json["images"]
    assert pynq.Clocks.fclk0_mhz == 100


def test_a_clock_that_cannot_be_slowed_enough_is_refused(pynq):
    pynq.parameters["PSU__CRL_APB__PL0_REF_CTRL__ACT_FREQMHZ"] = "285.7"
    pynq.Clocks.divisor = 3
    with pytest.raises(InputError, match="nearest clock is 300 MHz"):
        PynqTransport("dyscnn.bit")


def test_missing_and_misplaced_files_are_named(pynq, tmp_path):
    (tmp_path / "dyscnn.xsa").touch()
    with pytest.raises(InputError, match=r"dyscnn\.xsa is beside it"):
        PynqTransport("dyscnn.bit")
    (tmp_path / "dyscnn.hwh").unlink()
    with pytest.raises(InputError, match=r"no dyscnn\.hwh"):
        PynqTransport("dyscnn.bit")


def test_without_pynq_the_message_says_where_to_run(monkeypatch):
    monkeypatch.setitem(sys.modules, "pynq", None)
    with pytest.raises(InputError, match="runs on a Zynq board"):
        PynqTransport("dyscnn.bit")
