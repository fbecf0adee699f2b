"""Two processing elements of one row. They share their weights, so one DSP multiplies for both."""

from typing import Any

from amaranth import Cat, Module, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hw.rtl.layouts import ACTIVATION_PAIR, Layouts
from hw.rtl.mux import look_ahead_mux
from hw.rtl.parts import register, wire
from scheduler.hardware import Hardware

# A product is within 255 x 127, so the low 18 bits of a packed value can hold a sum of four.
LOW_BITS = 18
PACKED_TERMS = 4


class ElementPair(wiring.Component):
    """For each lane a MUX and a multiplier; for each column an adder tree, an accumulator and a result.

    `add`, `finish` and `clear` act on the sum of the step given `latency.element` cycles before. `finish`
    moves the totals to the result registers. These form a chain along the row: `shift` moves it one column.
    """

    def __init__(self, hw: Hardware) -> None:
        self._hw, layouts = hw, Layouts(hw)
        super().__init__(
            {
                "window": In(layouts.window),
                "step": In(layouts.row_step),
                "add": In(1),
                "finish": In(1),
                "clear": In(1),
                "shift": In(1),
                "next_result": In(signed(32)),
                "result": Out(signed(32)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, hw, products = Module(), self._hw, []
        for lane in range(hw.lanes):
            chosen = look_ahead_mux(hw, self.window, lane, self.step[lane].select)
            pair, weight = (
                data.View(ACTIVATION_PAIR, register(m, chosen)),
                register(m, self.step[lane].weight),
            )
            operand = Cat(pair.low, pair.low[-1].replicate(LOW_BITS - len(pair.low)), pair.high).as_signed()
            products.append(register(m, operand * weight, signed(LOW_BITS + 16)))
        packed = _add_down_to(m, products, hw.lanes // PACKED_TERMS)
        lows = [value[:LOW_BITS].as_signed() for value in packed]
        highs = [wire(m, value[LOW_BITS:].as_signed() + value[LOW_BITS - 1], signed(18)) for value in packed]

        results = [Signal(signed(32), name=f"result{column}", reset_less=True) for column in (0, 1)]
        for terms, result, behind in zip((lows, highs), results, (results[1], self.next_result), strict=True):
            accumulator = Signal(signed(32), reset_less=True)
            total = wire(m, accumulator + _add_down_to(m, terms, 1)[0], signed(32))
            with m.If(self.clear):
                m.d.sync += accumulator.eq(0)
            with m.Elif(self.add):
                m.d.sync += accumulator.eq(total)
            with m.If(self.finish):
                m.d.sync += result.eq(total)
            with m.Elif(self.shift):
                m.d.sync += result.eq(behind)
        m.d.comb += self.result.eq(results[0])
        return m


def _add_down_to(m: Module, terms: list[Any], count: int) -> list[Any]:
    """Adds neighbours, a level each cycle, until `count` sums remain."""
    while len(terms) > count:
        terms = [register(m, left + right) for left, right in zip(terms[::2], terms[1::2], strict=True)]
    return terms
