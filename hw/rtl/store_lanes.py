"""The store path's arithmetic: look-up table, pool, rescale and residual add, then packing into beats."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from hasi.model.int8.arithmetic import MULTIPLIER_BITS, Element
from hw.rtl.layouts import LAYER, SHIFT, Client, Flow, Layouts
from hw.rtl.parts import Copy, choose, delay, register, wire
from hw.rtl.ram import add_memory
from hw.rtl.reader import arrives
from hw.rtl.rounding import round_to_byte
from scheduler import latency
from scheduler.hardware import Hardware
from scheduler.program.format import TABLE_BEATS

SETTINGS = data.StructLayout(
    {
        "looks_up": 1,
        "averages": 1,
        "value_signed": 1,
        "residual_signed": 1,
        "result_signed": 1,
        "multipliers": data.ArrayLayout(MULTIPLIER_BITS, 2),
        "shift": SHIFT,
    }
)


def _extended(byte: Any, is_signed: Any) -> Any:
    return Cat(byte, byte[7] & is_signed).as_signed()


class StoreLane(wiring.Component):
    """One channel.

    `first`, `inside` and `residual` come `latency.LOOK_UP` cycles after `value`.

    Latency: `latency.STORE_LANE`.
    """

    def __init__(self, hw: Hardware) -> None:
        self._sum = signed(9 + hw.output_words.bit_length())  # a window is at most a whole tile
        super().__init__(
            {
                "settings": In(SETTINGS),
                "table": In(Flow(data.StructLayout({"index": 8, "value": 8}))),
                "value": In(8),
                "first": In(1),
                "inside": In(1),
                "residual": In(8),
                "result": Out(8),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, settings = Module(), self.settings
        table = add_memory(m, "table", 8, TABLE_BEATS, "block")
        write, read = table.write_port(), table.read_port()
        m.d.comb += [write.en.eq(self.table.valid), write.addr.eq(self.table.payload.index)]
        m.d.comb += [write.data.eq(self.table.payload.value), read.addr.eq(self.value)]
        looked_up = Mux(settings.looks_up, read.data, register(m, self.value))
        value = register(m, _extended(looked_up, settings.value_signed))

        pooled = Signal(self._sum, reset_less=True)
        total = Mux(self.first, 0, pooled) + Mux(self.inside, value, 0)
        wins = self.inside & (self.first | (value > pooled[:9].as_signed()))
        m.d.sync += pooled.eq(Mux(settings.averages, total, Mux(wins, value, Mux(self.first, -128, pooled))))
        residual = register(m, _extended(self.residual, settings.residual_signed))
        own, other = (
            register(m, pooled * settings.multipliers[0]),
            register(m, residual * settings.multipliers[1]),
        )
        m.d.comb += self.result.eq(
            round_to_byte(m, register(m, own + other), settings.shift, settings.result_signed)
        )
        return m


class StoreLanes(wiring.Component):
    """Takes each of `taps` with its `word`, `latency.OUTPUT_BUFFER` cycles later."""

    def __init__(self, hw: Hardware) -> None:
        self._hw, self._layouts = hw, Layouts(hw)
        super().__init__(
            {
                "layer": In(LAYER),
                "delivery": In(Flow(self._layouts.delivery)),
                "taps": In(Flow(self._layouts.tap)),
                "word": In(self._layouts.output_word),
                "residuals": In(stream.Signature(self._layouts.beat)),
                "beats": Out(Flow(self._layouts.write)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, hw = Module(), self._hw
        settings, slots = self._settings(m), hw.beat_bytes // hw.rows
        table_index = Signal(8)
        loading = delay(m, arrives(self.delivery, Client.TABLE), 1, reset=True)
        table_value = register(m, self.delivery.payload.data[:8])
        m.d.sync += table_index.eq(table_index + loading)

        pooling, tap = (
            delay(m, self.taps.valid, latency.OUTPUT_BUFFER + latency.LOOK_UP, reset=True),
            delay(m, self.taps.payload, latency.OUTPUT_BUFFER + latency.LOOK_UP),
        )
        m.d.comb += self.residuals.ready.eq(pooling & tap.ends_beat)
        words = [self.residuals.payload.word_select(slot, 8 * hw.rows) for slot in range(slots)]
        residual = wire(m, Mux(self.residuals.valid, choose(tap.slot, words), 0))
        lane, results = StoreLane(hw), []
        for row in range(hw.rows):
            m.submodules[f"lane{row}"] = unit = Copy("dyscnn_store_lane", lane)
            m.d.comb += [
                unit.settings.eq(settings),
                unit.table.valid.eq(loading),
                unit.table.payload.index.eq(table_index),
                unit.table.payload.value.eq(table_value),
                unit.value.eq(self.word[row]),
                unit.first.eq(pooling & tap.first),
                unit.inside.eq(pooling & tap.inside),
                unit.residual.eq(residual.word_select(row, 8)),
            ]
            results.append(unit.result)

        packing, tap = (
            delay(m, pooling & tap.last, latency.STORE_LANE - latency.LOOK_UP, reset=True),
            delay(m, tap, latency.STORE_LANE - latency.LOOK_UP),
        )
        beat = Signal(self._layouts.write, reset_less=True)
        for slot in range(slots):
            with m.If(packing & (tap.slot == slot)):
                m.d.sync += beat.data.word_select(slot, 8 * hw.rows).eq(Cat(results))
        m.d.sync += beat.strobes.eq(
            Cat((tap.first_byte <= i) & (i < tap.end_byte) for i in range(hw.beat_bytes))
        )
        m.d.sync += self.beats.valid.eq(packing & tap.ends_beat)
        m.d.comb += self.beats.payload.eq(beat)
        return m

    def _settings(self, m: Module) -> Any:
        layer, settings = self.layer, Signal(SETTINGS)
        m.d.comb += [
            settings.looks_up.eq(layer.table != 0),
            settings.averages.eq(layer.average),
            settings.value_signed.eq(layer.pool_element == Element.INT8),
            settings.residual_signed.eq(layer.residual_element == Element.INT8),
            settings.result_signed.eq(layer.output_element == Element.INT8),
            settings.multipliers[0].eq(layer.multipliers[0]),
            settings.multipliers[1].eq(layer.multipliers[1]),
            settings.shift.eq(layer.shift),
        ]
        return register(m, settings)
