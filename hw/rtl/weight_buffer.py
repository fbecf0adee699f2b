"""The weight buffer: a ring of scheduled steps, which hold only active weights."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hw.rtl.layouts import Flow, Layouts
from hw.rtl.parts import Copy, delay, register, wire
from hw.rtl.queues import small_queue
from hw.rtl.ram import Ram, add_memory
from scheduler.hardware import STAGING_ENTRIES, Hardware


class WeightBuffer(wiring.Component):
    """The array replays one group's steps for each set of pixels, while later groups fill the rest.

    `present` and `control` describe the next step, from `latency.WEIGHT_BUFFER` cycles after its last part.
    A `take` yields it on `step`, `latency.ISSUE + latency.STEP` cycles later. After a reduction's last step
    the ring rewinds, unless `reductions` said that this was the group's last.
    """

    def __init__(self, hw: Hardware) -> None:
        self._hw, self._layouts = hw, Layouts(hw)
        super().__init__(
            {
                "steps": In(Flow(self._layouts.step_part)),
                "reductions": In(Flow(self._layouts.reduction)),
                "take": In(1),
                "present": Out(1),
                "control": Out(self._layouts.control),
                "step": Out(self._layouts.step),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, hw, depth = Module(), self._hw, self._hw.weight_buffer_steps
        arriving = self.steps.payload
        tail = Signal(range(2 * depth))
        with m.If(self.steps.valid & arriving.part.all()):
            m.d.sync += tail.eq(tail + 1)
        reading = delay(m, self.take, 1, reset=True)
        slot = register(m, self._offer(m, tail))
        ram, parts = Ram(arriving.rows.shape().size, depth, "block"), []
        for index in range(hw.step_beats):
            m.submodules[f"part{index}"] = part = Copy("dyscnn_weight_ram", ram)
            m.d.comb += [
                part.write.eq(self.steps.valid & (arriving.part == index)),
                part.write_address.eq(tail),
                part.write_data.eq(arriving.rows),
                part.read.eq(reading),
                part.read_address.eq(slot),
            ]
            parts.append(part.read_data)
        m.d.comb += self.step.eq(register(m, Cat(parts)))
        return m

    def _offer(self, m: Module, tail: Signal) -> Any:
        """Reads each step's control from block RAM while the step before is offered.

        Returns the offer's slot.
        """
        depth = self._hw.weight_buffer_steps
        reductions = small_queue(m, "reduction_queue", self.reductions, STAGING_ENTRIES, ("ends_group",))
        controls = add_memory(m, "controls", self._layouts.control.size, depth, "block")
        write, read = controls.write_port(), controls.read_port()
        m.d.comb += [write.addr.eq(tail), write.data.eq(self.steps.payload.control)]
        m.d.comb += write.en.eq(self.steps.valid)

        head = Signal.like(tail)  # the step to rewind to
        cursor = Signal.like(tail)  # the step that has been read, or is waited for
        is_read = Signal()
        control, frees = data.View(self._layouts.control, read.data), reductions.payload.ends_group
        vacant = wire(m, ~self.present | self.take)
        moves = wire(m, is_read & reductions.valid & vacant)
        wanted = wire(m, Mux(is_read, Mux(control.last & ~frees, head, cursor + 1), cursor), tail.shape())
        m.d.comb += [read.addr.eq(wanted), read.en.eq(moves | ~is_read)]
        m.d.comb += reductions.ready.eq(moves & control.last)
        with m.If(read.en):
            m.d.sync += [cursor.eq(wanted), is_read.eq(wanted != tail)]
        with m.If(moves & frees):
            m.d.sync += head.eq(head + 1)
        slot = Signal(range(depth), reset_less=True)
        with m.If(vacant):
            m.d.sync += [self.present.eq(moves), slot.eq(cursor)]
            m.d.sync += self.control.eq(Mux(is_read, read.data, 0))
        return slot
