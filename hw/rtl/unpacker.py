"""Turns a weight stream into words and bit masks: the expander, then the threshold comparator."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hw.rtl.layouts import LAYER, Flow, Layouts
from hw.rtl.parts import Loop, choose, credit_counter, delay, popcount, register, taken, wire
from hw.rtl.queues import group_queue
from scheduler.hardware import GENERATOR_STEPS, Hardware
from scheduler.program.format import MASKS_PER_BEAT


class Unpacker(wiring.Component):
    """Yields one dense beat a cycle, while the generator's window has room; `freed` returns its words.

    A packed stream spends a cycle on each beat of masks. A whole filter is a stream whose masks are all ones,
    so both kinds share the datapath. A weight is active if its mask bit is set and its magnitude reaches its
    row's threshold. Latency: 3.
    """

    def __init__(self, hw: Hardware) -> None:
        self._hw, layouts = hw, Layouts(hw)
        super().__init__(
            {
                "layer": In(LAYER),
                "groups": In(Flow(layouts.group)),
                "beats": In(stream.Signature(layouts.beat)),
                "freed": In(layouts.advance),
                "words": Out(Flow(layouts.masked_beat)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, hw = Module(), self._hw
        size, packed, arriving = hw.beat_bytes, self.layer.packed[0], self.beats.payload
        masks, held = Signal(8 * size, reset_less=True), Signal(8 * size, reset_less=True)
        masks_left, count = Signal(range(MASKS_PER_BEAT + 1)), Signal(range(size + 1), reset_less=True)
        spare = Signal(range(size))  # bytes at the end of `held` that are still to be used
        step, part, emit = Loop(m, self.layer.steps), Signal(range(hw.step_beats)), Signal()
        in_window = credit_counter(m, GENERATOR_STEPS * hw.step_beats, emit, self.freed * hw.step_beats)
        wants_masks = wire(m, packed & (masks_left == 0))
        wants_weights = wire(m, ~packed | (count > spare))
        ends_group = wire(m, part.all() & step.last)
        room = in_window != GENERATOR_STEPS * hw.step_beats
        m.d.comb += [
            emit.eq(~wants_masks & room & (self.beats.valid | ~wants_weights)),
            self.beats.ready.eq(wants_masks | wants_weights & room),
        ]
        next_masks = wire(m, Mux(wants_masks, arriving, masks[size:]))
        with m.If(packed & (emit | wants_masks & self.beats.valid)):
            m.d.sync += [masks.eq(next_masks), count.eq(popcount(next_masks[:size]))]
            m.d.sync += masks_left.eq(Mux(wants_masks, MASKS_PER_BEAT, masks_left - 1))
            with m.If(emit):
                m.d.sync += spare.eq(spare - count)
        with m.If(taken(self.beats) & ~wants_masks):
            m.d.sync += held.eq(arriving)
        with m.If(emit):
            m.d.sync += part.eq(part + 1)
            m.d.comb += step.step.eq(part.all())
            with m.If(ends_group):
                m.d.sync += [masks_left.eq(0), spare.eq(0)]

        # Stage 1: the unused bytes of `held` and the next beat's make a ring that starts at byte -spare.
        mask = wire(m, Mux(packed, masks[:size], (1 << size) - 1))
        s1_ring = register(
            m,
            Cat(
                Mux(spare >= size - byte, held.word_select(byte, 8), arriving.word_select(byte, 8))
                for byte in range(size)
            ),
        )
        s1_mask = register(m, mask)
        s3_mask = delay(m, s1_mask, 2)
        groups = group_queue(m, self.groups, "threshold")
        s2_part = delay(m, part, 2)
        m.d.comb += groups.ready.eq(delay(m, emit & ends_group, 2, reset=True))
        m.d.comb += self.words.valid.eq(delay(m, emit, 3, reset=True))
        for port in range(hw.ports):
            first = port * hw.lanes
            s1_start = register(m, popcount(mask[:first]) - spare, range(size))
            s2_active = register(m, _stretch(s1_ring, s1_start, hw.lanes))
            thresholds = [groups.payload.threshold[row] for row in range(port, hw.rows, hw.ports)]
            s3_threshold = register(m, choose(s2_part, thresholds))
            for lane in range(hw.lanes):
                s2_rank = (
                    register(m, popcount(s1_mask[first : first + lane]), range(lane + 1)) if lane else Cat()
                )
                s3_weight = register(
                    m, choose(s2_rank, [s2_active.word_select(i, 8) for i in range(lane + 1)])
                )
                m.d.comb += [
                    self.words.payload.weights[first + lane].eq(s3_weight),
                    self.words.payload.mask[first + lane].eq(
                        s3_mask[first + lane] & _reaches(s3_weight, s3_threshold)
                    ),
                ]
        return m


def _stretch(ring: Value, start: Value, length: int) -> Value:
    """`length` bytes of a ring from byte `start`. Long moves come first, so each level is narrower."""
    bits = Cat(ring, ring)
    for place in reversed(range(len(start))):
        keep = 8 * (length + (1 << place) - 1)
        bits = Mux(start[place], bits[8 << place :][:keep], bits[:keep])
    return bits


def _reaches(weight: Any, threshold: Value) -> Value:
    """|weight| >= threshold. A negative weight's magnitude is its complement plus one."""
    negative = weight[7]
    return (weight ^ negative.replicate(8)) + negative >= threshold
