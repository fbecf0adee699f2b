"""The weight buffer: a ring of scheduled steps, which hold only active weights."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hw.rtl.layouts import Flow, Layouts
from hw.rtl.parts import Copy, register, wire
from hw.rtl.ram import Ram, add_memory
from scheduler.hardware import Hardware


class WeightBuffer(wiring.Component):
    """The array replays one group's steps for each set of pixels, while later groups fill the rest.

    `present` and `control` describe the next step, from 2 cycles after its last part. An `issue` yields it
    on `step` 2 cycles later. After a reduction's last step the ring rewinds, unless the issues were freeing
    their steps.
    """

    def __init__(self, hw: Hardware) -> None:
        self._hw, self._layouts = hw, Layouts(hw)
        super().__init__(
            {
                "steps": In(Flow(self._layouts.step_part)),
                "issue": In(Flow(self._layouts.issue)),
                "present": Out(1),
                "control": Out(self._layouts.control),
                "step": Out(self._layouts.step),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, hw, depth = Module(), self._hw, self._hw.weight_buffer_steps
        arriving, issue = self.steps.payload, self.issue.payload
        tail, cursor, head = (Signal(range(2 * depth), name=name) for name in ("tail", "cursor", "head"))
        m.d.sync += tail.eq(tail + (self.steps.valid & arriving.part.all()))
        following = wire(m, Mux(issue.last & ~issue.frees, head, cursor + 1), cursor.shape())
        with m.If(self.issue.valid):
            m.d.sync += [cursor.eq(following), head.eq(head + issue.frees)]

        controls = add_memory(m, "controls", self._layouts.control.size, depth, "distributed")
        write, read = controls.write_port(), controls.read_port(domain="comb")
        m.d.comb += [write.addr.eq(tail), write.data.eq(arriving.control), write.en.eq(self.steps.valid)]
        wanted = wire(m, Mux(self.present, following, cursor))
        m.d.comb += read.addr.eq(wanted)
        with m.If(self.issue.valid | ~self.present):
            m.d.sync += [self.present.eq(wanted != tail), self.control.eq(read.data)]

        ram, parts = Ram(arriving.rows.shape().size, depth, "block"), []
        for index in range(hw.step_beats):
            m.submodules[f"part{index}"] = part = Copy("dyscnn_weight_ram", ram)
            m.d.comb += [
                part.write.eq(self.steps.valid & (arriving.part == index)),
                part.write_address.eq(tail),
                part.write_data.eq(arriving.rows),
                part.read.eq(self.issue.valid),
                part.read_address.eq(cursor),
            ]
            parts.append(part.read_data)
        m.d.comb += self.step.eq(register(m, Cat(parts)))
        return m
