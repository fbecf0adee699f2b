"""The MAC grid: staging windows down the columns, scheduled steps along the rows."""

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hasi.model.int8.arithmetic import Element
from hw.rtl.element import ElementPair
from hw.rtl.layouts import LAYER, Flow, Layouts
from hw.rtl.parts import Copy, delay, register
from hw.rtl.staging import Staging
from scheduler import latency
from scheduler.hardware import STAGING_ENTRIES, Hardware


class Grid(wiring.Component):
    """Takes `step` two cycles after its `issue`. `sums` shows one column; `shift` brings the next."""

    def __init__(self, hw: Hardware) -> None:
        self._hw, layouts = hw, Layouts(hw)
        super().__init__(
            {
                "layer": In(LAYER),
                "entries": In(Flow(layouts.entries)),
                "issue": In(Flow(layouts.issue)),
                "step": In(layouts.step),
                "shift": In(1),
                "sums": Out(layouts.sums),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, hw, issue = Module(), self._hw, self.issue
        tail, head = Signal(range(STAGING_ENTRIES)), Signal(range(STAGING_ENTRIES * hw.refill_words))
        m.d.sync += [
            tail.eq(tail + self.entries.valid),
            head.eq(head + Mux(issue.valid, issue.payload.advance, 0)),
        ]
        issued_head, is_signed = register(m, head), register(m, self.layer.input_element == Element.INT8)
        lag = latency.STEP + latency.element(hw)
        add, finish = (
            delay(m, issue.valid, lag, reset=True),
            delay(m, issue.valid & issue.payload.last, lag, reset=True),
        )
        was_reset = Signal(init=1)  # a run that stopped early may have left partial sums
        m.d.sync += was_reset.eq(0)

        staging, element = Staging(hw), ElementPair(hw)
        results = list(self.sums)
        for pair in range(hw.columns // 2):
            m.submodules[f"staging{pair}"] = column = Copy("dyscnn_staging", staging)
            m.d.comb += [column.is_signed.eq(is_signed), column.put.eq(self.entries.valid)]
            m.d.comb += [column.tail.eq(tail), column.head.eq(issued_head)]
            m.d.comb += [
                column.low.eq(self.entries.payload[2 * pair]),
                column.high.eq(self.entries.payload[2 * pair + 1]),
            ]
            for row in range(hw.rows):
                m.submodules[f"element{row}_{pair}"] = cell = Copy("dyscnn_element_pair", element)
                m.d.comb += [
                    cell.window.eq(column.window),
                    cell.step.eq(self.step[row]),
                    results[row].eq(cell.result),
                ]
                m.d.comb += [
                    cell.add.eq(add),
                    cell.finish.eq(finish),
                    cell.clear.eq(finish | was_reset),
                    cell.shift.eq(self.shift),
                ]
                results[row] = cell.next_result
        return m
