"""The sequencer: runs a Program's instructions, and stops the accelerator cleanly on an error."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from hw.register_map import Error
from hw.rtl.layouts import HEADER, LAYER, TILE, Client, Flow, Layouts
from hw.rtl.parts import credit_counter, taken
from hw.rtl.reader import arrives, ask, request
from scheduler.hardware import BURST_BEATS, TILE_QUEUE, Hardware
from scheduler.program import format
from scheduler.program.format import Opcode


class Sequencer(wiring.Component):
    """Fetches one instruction at a time. A LAYER becomes `layer`; its TILEs are broadcast on `tiles`.

    A layer ends when its last write is answered. Between layers `running` is low, which holds the datapath
    in reset. After a `fault` or a bad instruction, `halt` stays high until no burst is left on AXI.
    """

    def __init__(self, hw: Hardware) -> None:
        self._hw, layouts = hw, Layouts(hw)
        super().__init__(
            {
                "start": In(1),
                "size": In(32),
                "fault": In(Error),
                "retired": In(1),
                "reads_idle": In(1),
                "writes_idle": In(1),
                "delivery": In(Flow(layouts.delivery)),
                "requests": Out(stream.Signature(layouts.read)),
                "header": Out(HEADER),
                "layer": Out(LAYER),
                "tiles": Out(Flow(TILE)),
                "running": Out(1),
                "halt": Out(1),
                "busy": Out(1),
                "layer_done": Out(1),
                "done": Out(1),
                "error": Out(Error),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, hw, beats = Module(), self._hw, format.instruction_beats(self._hw)
        fetched = Signal(8 * beats * hw.beat_bytes, reset_less=True)
        arrived = arrives(self.delivery, Client.INSTRUCTION)
        with m.If(
            self.delivery.valid
        ):  # of any client: a burst is never split, and this enable is a register
            m.d.sync += fetched.eq(Cat(fetched[8 * hw.beat_bytes :], self.delivery.payload.data))
        instruction = fetched[: 8 * format.INSTRUCTION_BYTES]
        header, layer = data.View(HEADER, instruction), data.View(LAYER, instruction)
        kept_header, kept_layer = Signal(HEADER, reset_less=True), Signal(LAYER, reset_less=True)
        m.d.comb += [
            self.header.eq(kept_header),
            self.layer.eq(kept_layer),
            self.tiles.payload.eq(instruction),
        ]

        address, tiles_left = Signal(32), Signal(32)
        opcode, wants_header, wants_layer = Signal(8), Signal(), Signal()  # of the next instruction
        count, refusal = Signal(range(max(hw.columns, format.TABLE_BEATS // BURST_BEATS))), Signal(Error)
        queued = credit_counter(m, TILE_QUEUE, self.tiles.valid, self.retired)

        m.d.sync += refusal.eq(Error.NONE)
        wanted = Signal()
        ask(m, self.requests, wanted)

        # These follow `fetched` for as long as one is expected, which keeps decoding out of their enables.
        for kept, is_expected in ((kept_header, wants_header), (kept_layer, wants_layer)):
            with m.If(is_expected):
                m.d.sync += kept.eq(instruction)

        def expect(kind: Opcode) -> list[Any]:
            return [
                opcode.eq(kind),
                wants_header.eq(kind is Opcode.HEADER),
                wants_layer.eq(kind is Opcode.LAYER),
            ]

        def unless_halted(state: str) -> None:
            with m.If(self.halt):
                m.next = "STOP"
            with m.Else():
                m.next = state

        with m.FSM():
            with m.State("IDLE"), m.If(self.start):
                m.d.sync += [
                    address.eq(0),
                    *expect(Opcode.HEADER),
                    queued.eq(0),
                    self.error.eq(Error.NONE),
                ]
                m.next = "FETCH"
            with m.State("FETCH"):
                m.d.comb += request(self.requests, Client.INSTRUCTION, address, beats)
                m.d.comb += wanted.eq(queued != TILE_QUEUE)
                with m.If(taken(self.requests) | self.halt):
                    m.d.sync += address.eq(address + beats)
                    unless_halted("WAIT")
            with m.State("WAIT"), m.If(arrived & self.delivery.payload.last | self.halt):
                unless_halted("DECODE")
            with m.State("DECODE"):
                m.next = "FETCH"
                with m.If(header.opcode != opcode):
                    m.d.sync += refusal.eq(Error.BAD_OPCODE)
                with m.Elif(wants_header):
                    m.d.sync += [address.eq(header.entry), *expect(Opcode.LAYER)]
                    with m.If(header.version != format.VERSION):
                        m.d.sync += refusal.eq(Error.BAD_VERSION)
                    with m.Elif(header.hardware != hw.digest):
                        m.d.sync += refusal.eq(Error.WRONG_HARDWARE)
                    with m.Elif(header.write_end > self.size):
                        m.d.sync += refusal.eq(Error.OUT_OF_BOUNDS)
                with m.Elif(wants_layer):
                    m.d.sync += [tiles_left.eq(layer.tiles), *expect(Opcode.TILE)]
                    m.d.sync += count.eq(0)
                    m.next = "SETTLE"
                with m.Else():
                    m.d.comb += self.tiles.valid.eq(1)
                    m.d.sync += tiles_left.eq(tiles_left - 1)
                    with m.If(tiles_left == 1):
                        m.next = "FINISH"
            with m.State("SETTLE"):  # the fetcher works out where each column starts, one column a cycle
                m.d.sync += count.eq(count + 1)
                with m.If(count == hw.columns - 1):
                    m.d.sync += [count.eq(0), self.running.eq(1)]
                    with m.If(kept_layer.table != 0):
                        m.next = "TABLE"
                    with m.Else():
                        m.next = "FETCH"
            with m.State("TABLE"):
                m.d.comb += request(
                    self.requests, Client.TABLE, kept_layer.table + count * BURST_BEATS, BURST_BEATS
                )
                m.d.comb += wanted.eq(1)
                m.d.sync += count.eq(count + taken(self.requests))
                with m.If(
                    taken(self.requests) & (count == format.TABLE_BEATS // BURST_BEATS - 1) | self.halt
                ):
                    m.next = "FETCH"
            with m.State("FINISH"):
                with m.If(self.halt):
                    m.next = "STOP"
                with m.Elif((queued == 0) & self.writes_idle):
                    m.d.comb += [self.layer_done.eq(1), self.done.eq(kept_layer.last != 0)]
                    m.d.sync += [self.running.eq(0), *expect(Opcode.LAYER)]
                    m.next = "FETCH"
                    with m.If(self.done):
                        m.next = "IDLE"
            with m.State("STOP"), m.If(self.reads_idle & self.writes_idle):
                m.d.comb += self.done.eq(1)
                m.d.sync += self.running.eq(0)
                m.next = "IDLE"

        m.d.sync += self.busy.eq(Mux(self.busy, ~self.done, self.start))
        cause = Mux(refusal != Error.NONE, refusal, self.fault)
        with m.If(~self.busy):  # a cycle after `done`, when the datapath has been reset and asks for nothing
            m.d.sync += self.halt.eq(0)
        with m.Elif(~self.done & ~self.halt & (cause != Error.NONE)):
            m.d.sync += [self.halt.eq(1), self.error.eq(cause)]
        return m
