"""Streams each filter group's weights from DRAM."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hw.rtl.layouts import LAYER, LENGTH, Client, Flow, Layouts
from hw.rtl.parts import choose, credit_counter, register, taken, wire
from hw.rtl.queues import BeatQueue, group_queue
from hw.rtl.reader import arrives, ask
from scheduler.hardware import BURST_BEATS, Hardware


class WeightLoader(wiring.Component):
    """Yields a packed group's stream as it is, or whole filters step by step.

    Whole filters lie anywhere in DRAM, each on the port of its row. A burst reads a stretch of `ports` of
    them, and the queue interleaves `step_beats` such bursts. Latency: 3, from the last of those.
    """

    def __init__(self, hw: Hardware) -> None:
        self._hw, self._layouts = hw, Layouts(hw)
        super().__init__(
            {
                "layer": In(LAYER),
                "groups": In(Flow(self._layouts.group)),
                "delivery": In(Flow(self._layouts.delivery)),
                "requests": Out(stream.Signature(self._layouts.read)),
                "beats": Out(stream.Signature(self._layouts.beat)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, hw, read, packed = Module(), self._hw, self.requests.payload, self.layer.packed[0]
        groups = group_queue(m, self.groups, "address", "packed_beats")
        active, part = Signal(), Signal(range(hw.step_beats))
        left, offset = Signal(32, reset_less=True), Signal(32, reset_less=True)
        ends = register(m, left <= BURST_BEATS)
        claimed = credit_counter(
            m, hw.queue_beats, Mux(taken(self.requests), read.beats, 0), taken(self.beats)
        )
        ask(m, self.requests, active & (claimed <= hw.queue_beats - BURST_BEATS * hw.step_beats))
        m.d.comb += [
            read.beats.eq(Mux(ends, left, BURST_BEATS)),
            read.client.eq(Client.WEIGHTS),
            read.mark.eq(packed | part.all()),
        ]
        for port in range(hw.ports):
            starts = [groups.payload.address[row] for row in range(port, hw.rows, hw.ports)]
            m.d.comb += read.addresses[port].eq(register(m, choose(part, starts) + offset, 32))
        with m.If(~active):
            m.d.sync += [active.eq(groups.valid), offset.eq(0)]
            m.d.sync += left.eq(Mux(packed, groups.payload.packed_beats, self.layer.steps))
        with m.Elif(taken(self.requests) & ~read.mark[0]):
            m.d.sync += part.eq(part + 1)
        with m.Elif(taken(self.requests)):
            m.d.sync += [
                part.eq(0),
                left.eq(left - BURST_BEATS),
                offset.eq(offset + BURST_BEATS),
                active.eq(~ends),
            ]
            m.d.comb += groups.ready.eq(ends)

        m.submodules.queue = queue = BeatQueue(self._layouts.beat, hw.queue_beats)
        head = Signal(self._layouts.beat, reset_less=True)  # block RAM is too slow to count mask bits behind
        m.d.comb += [queue.head.ready.eq(~self.beats.valid | self.beats.ready), self.beats.payload.eq(head)]
        with m.If(queue.head.ready):
            m.d.sync += [self.beats.valid.eq(queue.head.valid), head.eq(queue.head.payload)]
        beat, arriving = self.delivery.payload, Signal.like(part)
        length = wire(m, beat.index + 1, LENGTH)
        m.d.comb += [
            queue.put.eq(arrives(self.delivery, Client.WEIGHTS)),
            queue.data.eq(beat.data),
            queue.offset.eq(Mux(packed, beat.index, Cat(arriving, beat.index))),
        ]
        with m.If(queue.put & beat.last):
            m.d.sync += arriving.eq(arriving + 1)
            with m.If(beat.mark[0]):
                m.d.comb += queue.commit.eq(Mux(packed, length, length * hw.step_beats))
        return m
