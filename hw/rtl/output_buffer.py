"""The output buffer: two halves, in one byte lane for each row."""

from amaranth import Module, Mux
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hw.rtl.layouts import Flow, Layouts
from hw.rtl.parts import Copy, choose, register
from hw.rtl.ram import Ram, activation_style
from scheduler.hardware import Hardware


class OutputBuffer(wiring.Component):
    """Each lane is written at its own address, and all are read at one. Latency: `latency.OUTPUT_BUFFER`.

    A lane keeps eight words in each RAM word, because an UltraRAM cannot be narrower.
    """

    def __init__(self, hw: Hardware) -> None:
        self._hw, layouts = hw, Layouts(hw)
        super().__init__(
            {
                "writes": In(Flow(layouts.output_write)),
                "address": In(layouts.output_address),
                "word": Out(layouts.output_word),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, hw, written = Module(), self._hw, self.writes.payload
        byte = register(m, self.address[:3])
        ram = Ram(64, 2 * hw.output_words // 8, activation_style(hw), parts=8)
        for row, address in enumerate(written.addresses):
            m.submodules[f"lane{row}"] = lane = Copy("dyscnn_output_lane", ram)
            m.d.comb += [
                lane.write.eq(Mux(self.writes.valid, 1 << address[:3], 0)),
                lane.write_address.eq(address[3:]),
                lane.write_data.eq(written.data[row].replicate(8)),
                lane.read.eq(1),
                lane.read_address.eq(self.address[3:]),
                self.word[row].eq(
                    register(m, choose(byte, [lane.read_data.word_select(i, 8) for i in range(8)]))
                ),
            ]
        return m
