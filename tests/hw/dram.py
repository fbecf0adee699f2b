"""The deterministic DRAM of `sim.timing.dram`, on the accelerator's AXI ports."""

from collections import deque
from dataclasses import dataclass

from cocotb.triggers import FallingEdge

from scheduler.hardware import CREDITS_A_BYTE


@dataclass
class _Burst:
    addresses: list  # one for each port
    beats: int
    ready: int


class Dram:
    """Looks at the outputs in the middle of each cycle, and answers for the same cycle."""

    def __init__(self, dut, hw, memory):
        self._dut, self._hw, self._memory = dut, hw, memory
        self._reads, self._writes, self._answers = deque(), deque(), deque()
        self._credit = self._now = 0
        self._price = hw.beat_bytes * CREDITS_A_BYTE

    def _signals(self, name):
        return [self._dut[f"m_axi{port}_{name}"] for port in range(self._hw.ports)]

    def _values(self, name):
        return [int(signal.value) for signal in self._signals(name)]

    def _drive(self, **values):
        for name, value in values.items():
            for signal in self._signals(name):
                signal.value = value

    def _accept(self, channel, bursts):
        if self._values(channel + "valid")[0]:
            beats, ready = self._values(channel + "len")[0] + 1, self._now + self._hw.dram_latency_cycles
            bursts.append(_Burst(self._values(channel + "addr"), beats, ready))

    def _spend(self):
        affordable = self._credit >= self._price
        self._credit -= affordable * self._price
        return affordable

    def _next_beat(self, bursts):
        """The beat's address on each port, and whether it is its burst's last."""
        burst = bursts[0]
        addresses, burst.beats = burst.addresses, burst.beats - 1
        burst.addresses = [address + self._hw.lanes for address in addresses]
        if not burst.beats:
            bursts.popleft()
        return addresses, not burst.beats

    async def serve(self):
        hw = self._hw
        self._drive(arready=1, awready=1, wready=0, rvalid=0, bvalid=0, rresp=0, bresp=0, rid=0, bid=0)
        await FallingEdge(self._dut.aclk)
        while True:
            await FallingEdge(self._dut.aclk)
            self._accept("ar", self._reads)
            self._accept("aw", self._writes)
            gained = min(self._credit, self._price - 1) + hw.dram_credits_per_cycle
            self._credit = gained if self._reads or self._writes else 0
            answer = bool(self._answers) and self._answers[0] <= self._now
            write = bool(self._writes) and self._spend()
            read = bool(self._reads) and self._reads[0].ready <= self._now and self._spend()
            self._drive(bvalid=answer, wready=write, rvalid=read)
            if answer:
                self._answers.popleft()
            if write:
                await self._store()
            if read:
                await self._load()
            self._now += 1

    async def _store(self):
        addresses, last = self._next_beat(self._writes)
        for address, data, strobes in zip(
            addresses, self._values("wdata"), self._values("wstrb"), strict=True
        ):
            for lane, byte in enumerate(data.to_bytes(self._hw.lanes, "little")):
                if strobes >> lane & 1:
                    await self._memory.write(address + lane, [byte])
        if last:
            self._answers.append(self._now + self._hw.dram_latency_cycles)

    async def _load(self):
        addresses, last = self._next_beat(self._reads)
        self._drive(rlast=last)
        for address, signal in zip(addresses, self._signals("rdata"), strict=True):
            signal.value = int.from_bytes(await self._memory.read(address, self._hw.lanes), "little")
