"""The drain: adds each row's bias and requantises a column of sums a cycle."""

from amaranth import Module, Mux, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hasi.model.int8.arithmetic import MULTIPLIER_BITS, Element
from hw.rtl.layouts import LAYER, SHIFT, Flow, Layouts
from hw.rtl.parts import Copy, choose, delay, register
from hw.rtl.queues import group_queue
from hw.rtl.rounding import round_to_byte
from scheduler import latency
from scheduler.hardware import Hardware


class Requantiser(wiring.Component):
    """One row's result: `total + bias` requantised or, when `wide`, one of its bytes.

    Latency: `latency.REQUANTISE`. The product spans two DSPs, so it gets two cycles.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "total": In(signed(32)),
                "bias": In(signed(32)),
                "multiplier": In(MULTIPLIER_BITS),
                "shift": In(SHIFT),
                "is_signed": In(1),
                "wide": In(1),
                "byte": In(2),
                "result": Out(8),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        biased, multiplier = register(m, self.total + self.bias, signed(32)), register(m, self.multiplier)
        low, high = register(m, biased[:16] * multiplier), register(m, biased[16:].as_signed() * multiplier)
        product = register(m, high.shift_left(16) + low, signed(32 + MULTIPLIER_BITS))
        rounded = round_to_byte(m, product, delay(m, self.shift, 3), self.is_signed)
        byte = choose(register(m, self.byte), [biased.word_select(index, 8) for index in range(4)])
        m.d.comb += self.result.eq(Mux(self.wide, delay(m, byte, latency.REQUANTISE - 1), rounded))
        return m


class Drain(wiring.Component):
    """Delays each of `drains` to meet its column's `sums`, and writes the results to the output buffer.

    Each row writes to its own filter's word, which undoes the grouping. Latency: `latency.REQUANTISE`, from
    `sums`. `group_drained` and `tile_drained` come with the last write.
    """

    def __init__(self, hw: Hardware) -> None:
        self._hw, self._layouts = hw, Layouts(hw)
        super().__init__(
            {
                "layer": In(LAYER),
                "groups": In(Flow(self._layouts.group)),
                "drains": In(Flow(self._layouts.drain)),
                "sums": In(self._layouts.sums),
                "writes": Out(Flow(self._layouts.output_write)),
                "group_drained": Out(1),
                "tile_drained": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, hw, write = Module(), self._hw, self.writes.payload
        groups = group_queue(m, self.groups, "bias", "multiplier", "shift", "word")
        valid = delay(m, self.drains.valid, latency.grid(hw), reset=True)
        drain, group = delay(m, self.drains.payload, latency.grid(hw)), groups.payload
        m.d.comb += [
            groups.ready.eq(valid & drain.ends_group),
            self.writes.valid.eq(delay(m, valid & drain.writes, latency.REQUANTISE, reset=True)),
            self.group_drained.eq(delay(m, groups.ready, latency.REQUANTISE, reset=True)),
            self.tile_drained.eq(delay(m, valid & drain.ends_tile, latency.REQUANTISE, reset=True)),
        ]
        requantiser = Requantiser()
        is_signed, wide = (
            register(m, self.layer.conv_element == kind) for kind in (Element.INT8, Element.INT32)
        )
        pixel = register(m, drain.address + drain.byte, self._layouts.output_address)
        for row in range(hw.rows):
            m.submodules[f"requantiser{row}"] = unit = Copy("dyscnn_requantiser", requantiser)
            address = register(m, pixel + register(m, group.word[row]), self._layouts.output_address)
            m.d.comb += [
                unit.total.eq(self.sums[row]),
                unit.bias.eq(group.bias[row]),
                unit.multiplier.eq(group.multiplier[row]),
                unit.shift.eq(group.shift[row]),
                unit.is_signed.eq(is_signed),
                unit.wide.eq(wide),
                unit.byte.eq(drain.byte),
                write.data[row].eq(unit.result),
                write.addresses[row].eq(delay(m, address, latency.REQUANTISE - 2)),
            ]
        return m
