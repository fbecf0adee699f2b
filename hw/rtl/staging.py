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
    A negative `low` borrows one from `high`. Words that no MUX option reads are left 0.
    Latency: 2 for a `put`, and `latency.STAGING` from `head`.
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
        put, tail, pairs = (register(m, value) for value in (self.put, self.tail, pairs))

        # A bank holds one word of each entry. Any `refill_words` neighbouring words are one from each bank.
        banks, split = hw.refill_words, exact_log2(hw.refill_words)
        width = hw.lanes * ACTIVATION_PAIR.size
        steps = {step for step, _ in hw.mux}
        reads: dict[int, list[Value]] = {step // banks: [] for step in sorted(steps)}
        for bank in range(banks):
            ring = add_memory(m, f"bank{bank}", width, STAGING_ENTRIES, "distributed")
            write = ring.write_port()
            m.d.comb += [write.en.eq(put), write.addr.eq(tail)]
            m.d.comb += write.data.eq(pairs.as_value().word_select(bank, width))
            for ahead, words in reads.items():
                read = ring.read_port(domain="comb")
                entry = (self.head + (ahead * banks + banks - 1 - bank))[split:]
                m.d.comb += read.addr.eq(register(m, entry, range(STAGING_ENTRIES)))
                words.append(read.data)
        first_bank = register(m, self.head[:split])
        for step in steps:
            words = [reads[step // banks][(bank + step) % banks] for bank in range(banks)]
            m.d.comb += self.window[step].eq(register(m, choose(first_bank, words)))
        return m
