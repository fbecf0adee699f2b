"""Loads each tile's input rectangle into the half of the input buffer that the fetcher has left."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hw.rtl.layouts import LAYER, TILE, Client, Flow, Layouts
from hw.rtl.parts import Loop, choose, credit_counter, register, taken, wire
from hw.rtl.phases import PhaseCounter
from hw.rtl.queues import tile_queue
from hw.rtl.reader import arrives, request
from hw.rtl.walker import walk_fields, walk_tiles
from scheduler.hardware import Hardware


class InputLoader(wiring.Component):
    """`urgent` says that the fetcher has no tile to work on. `loaded` comes with a tile's last beat.

    Latency: 1, from a delivery to `writes`.
    """

    def __init__(self, hw: Hardware) -> None:
        self._hw, self._layouts = hw, Layouts(hw)
        super().__init__(
            {
                "layer": In(LAYER),
                "tiles": In(Flow(TILE)),
                "fetched": In(1),
                "delivery": In(Flow(self._layouts.delivery)),
                "requests": Out(stream.Signature(self._layouts.read)),
                "urgent": Out(1),
                "writes": Out(Flow(self._layouts.input_write)),
                "loaded": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, hw, layer = Module(), self._hw, self.layer
        ahead = credit_counter(m, 2, taken(self.requests) & self.requests.payload.mark[1], self.fetched)
        bursts = walk_tiles(
            m, layer, tile_queue(m, self.tiles, *walk_fields("input")), "input", may_start=ahead != 2
        ).bursts
        burst = bursts.payload
        m.d.comb += request(
            self.requests, Client.INPUT, burst.address, burst.beats, Cat(burst.ends_row, burst.last)
        )
        m.d.comb += [
            self.requests.valid.eq(bursts.valid),
            bursts.ready.eq(self.requests.ready),
            self.urgent.eq(ahead == 0),
        ]

        beat, parts, half = self.delivery.payload, hw.ports // hw.refill_words, Signal()
        entry = Loop(m, wire(m, layer.pixel_beats * parts))
        y, x = (PhaseCounter(m, layer, axis, self._layouts.position, layer.plane[axis], 1) for axis in (0, 1))
        arrived = wire(m, arrives(self.delivery, Client.INPUT))
        m.d.comb += [self.loaded.eq(arrived & beat.last & beat.mark[1]), entry.step.eq(arrived)]
        with m.If(arrived & beat.last & beat.mark[0]):
            m.d.sync += [*x.restart(), *y.advance()]
        with m.Elif(arrived & entry.last):
            m.d.sync += x.advance()
        with m.If(self.loaded):
            m.d.sync += [*y.restart(), half.eq(~half)]

        entry_position = entry.times(layer.entry_step, self._layouts.position)
        first_position = Mux(half, hw.bank_entries * hw.banks, 0)
        write = Signal(self._layouts.input_write)
        m.d.comb += [
            write.position.eq(y.position + x.position + entry_position + first_position),
            write.data.eq(
                choose(beat.part, [beat.data.word_select(i, 8 * hw.entry_bytes) for i in range(parts)])
            ),
            self.writes.payload.eq(register(m, write)),
        ]
        m.d.sync += self.writes.valid.eq(arrived & (entry.index < layer.pixel_entries))
        return m
