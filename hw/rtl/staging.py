"""The staging window that the rows of two neighbouring columns share."""

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from hw.rtl.layouts import ACTIVATION_PAIR, Layouts
from hw.rtl.parts import choose, register
from hw.rtl.ram import add_memory
from scheduler.hardware import STAGING_ENTRIES, Hardware


class Staging(wiring.Component):
    """A ring of entries for two columns. `window` shows `depth` words of it, from word `head` on.

    The two columns' activations are stored as the halves of one multiplier operand, `high * 2**18 + low`.
    A negative `low` borrows one from `high`. Latency: 1.
    """

    def __init__(self, hw: Hardware) -> None:
        self._hw, layouts = hw, Layouts(hw)
        super().__init__(
            {
                "is_signed": In(1),
                "put": In(1),
                "tail": In(range(STAGING_ENTRIES)),
                "low": In(layouts.entry),
                "high": In(layouts.entry),
                "head": In(range(STAGING_ENTRIES * hw.refill_words)),
                "window": Out(layouts.window),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, hw = Module(), self._hw
        pairs = Signal(data.ArrayLayout(ACTIVATION_PAIR, hw.entry_bytes))
        for index in range(hw.entry_bytes):
            low, high = (entry.word_select(index, 8) for entry in (self.low, self.high))
            m.d.comb += pairs[index].low.eq(Cat(low, low[7] & self.is_signed))
            m.d.comb += pairs[index].high.eq(Cat(high, high[7] & self.is_signed) - (low[7] & self.is_signed))
        ring = add_memory(m, "ring", pairs.shape().size, STAGING_ENTRIES, "distributed")
        write = ring.write_port()
        m.d.comb += [write.en.eq(self.put), write.addr.eq(self.tail), write.data.eq(pairs)]

        split = exact_log2(hw.refill_words)
        words: list[Value] = []
        while len(words) < hw.depth + hw.refill_words - 1:
            read = ring.read_port(domain="comb")
            m.d.comb += read.addr.eq(self.head[split:] + len(words) // hw.refill_words)
            words += [
                read.data.word_select(i, hw.lanes * ACTIVATION_PAIR.size) for i in range(hw.refill_words)
            ]
        for step in range(hw.depth):
            m.d.comb += self.window[step].eq(
                register(m, choose(self.head[:split], words[step:][: hw.refill_words]))
            )
        return m
