"""Two processing elements of one row. They share their weights, so one DSP multiplies for both."""

from amaranth import Cat, Module, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hw.rtl import dsp_chains, multipliers
from hw.rtl.layouts import Layouts
from hw.rtl.multipliers import LOW_BITS, add_down_to
from hw.rtl.parts import flip_flops, wire
from scheduler.hardware import Hardware


class ElementPair(wiring.Component):
    """For each lane a MUX and a multiplier; for each column an adder tree, an accumulator and a result.

    Every input but `window` is a broadcast, which the pair registers, so `step` comes a cycle before its
    `window`. `add`, `finish` and `clear` act on the sum of the step given `latency.element` cycles before.
    `finish` moves the totals to `results`, two cycles later.
    """

    def __init__(self, hw: Hardware, primitives: bool = False) -> None:
        self._hw = hw
        self._multiply = dsp_chains.multiply if primitives else multipliers.multiply
        layouts = Layouts(hw)
        super().__init__(
            {
                "window": In(layouts.window),
                "step": In(layouts.row_step),
                "add": In(1),
                "finish": In(1),
                "clear": In(1),
                "results": Out(data.ArrayLayout(signed(32), 2)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        step, add, finish, clear = (
            flip_flops(m, port) for port in (self.step, self.add, self.finish, self.clear)
        )
        packed = self._multiply(m, self._hw, self.window, step)
        lows = [
            Cat(value[: LOW_BITS - 1], ~value[LOW_BITS - 1]).as_signed() for value in packed
        ]  # less offset
        highs = [value[LOW_BITS:].as_signed() for value in packed]
        for column, terms in enumerate((lows, highs)):
            accumulator = Signal(signed(32), reset_less=True)
            result = Signal(signed(32), reset_less=True)
            total = wire(m, accumulator + add_down_to(m, terms, 1)[0], signed(32))
            with m.If(clear):
                m.d.sync += accumulator.eq(0)
            with m.Elif(add):
                m.d.sync += accumulator.eq(total)
            with m.If(finish):
                m.d.sync += result.eq(total)
            m.d.comb += self.results[column].eq(result)
        return m
