"""Reads the other operand of a residual add, in the order that the store path writes."""

from amaranth import Module, Mux
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hw.rtl.layouts import LAYER, TILE, Client, Flow, Layouts
from hw.rtl.parts import credit_counter, register, taken
from hw.rtl.queues import BeatQueue, tile_queue
from hw.rtl.reader import arrives, request
from hw.rtl.walker import walk_fields, walk_tiles
from scheduler.hardware import BURST_BEATS, Hardware


class Residual(wiring.Component):
    """Runs as far ahead as its queue allows. Latency: 2, from `arrived` to `beats`."""

    def __init__(self, hw: Hardware) -> None:
        self._hw, self._layouts = hw, Layouts(hw)
        super().__init__(
            {
                "layer": In(LAYER),
                "tiles": In(Flow(TILE)),
                "delivery": In(Flow(self._layouts.delivery)),
                "requests": Out(stream.Signature(self._layouts.read)),
                "arrived": Out(1),
                "beats": Out(stream.Signature(self._layouts.beat)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, hw, offset = Module(), self._hw, self.layer.residual_offset
        tiles = tile_queue(m, self.tiles, *walk_fields("output"))
        bursts = walk_tiles(
            m, self.layer, tiles, "output", may_start=register(m, offset != 0), offset=offset
        ).bursts
        burst = bursts.payload
        claimed = credit_counter(
            m, hw.queue_beats, Mux(taken(self.requests), burst.beats, 0), taken(self.beats)
        )
        m.submodules.queue = queue = BeatQueue(self._layouts.beat, hw.queue_beats)
        wiring.connect(m, queue.head, wiring.flipped(self.beats))
        m.d.comb += [
            *request(self.requests, Client.RESIDUAL, burst.address, burst.beats),
            self.requests.valid.eq(bursts.valid & register(m, claimed <= hw.queue_beats - BURST_BEATS)),
            bursts.ready.eq(taken(self.requests)),
            self.arrived.eq(arrives(self.delivery, Client.RESIDUAL)),
            *queue.append(self.arrived, self.delivery.payload.data),
        ]
        return m
