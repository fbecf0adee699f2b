"""The MUX signal generator: from bit masks to each lane's weight and select, and the window's advance."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, memory, wiring
from amaranth.lib.wiring import In, Out

from hw.rtl.layouts import LAYER, Flow, Layouts
from hw.rtl.mux import look_ahead_mux
from hw.rtl.parts import choose, credit_counter, delay, register, wire
from hw.rtl.ram import add_memory
from scheduler.hardware import GENERATOR_STEPS, Hardware


class Generator(wiring.Component):
    """Schedules one step for all rows every `generator_cycles`, while the weight buffer has room.

    Cycle 0 moves the window of pending masks on. Cycles 1 and 2 resolve the options in order, each across
    all lanes at once. Cycle 3 finds the advance. Then the step's weights are picked, `ports` rows a cycle,
    while the next step is resolved. `step_freed` returns a place in the weight buffer, and `freed` returns
    words of the window. Latency: 4 + `step_beats`, from a step's start to its last part.
    """

    def __init__(self, hw: Hardware) -> None:
        self._hw, self._layouts = hw, Layouts(hw)
        super().__init__(
            {
                "layer": In(LAYER),
                "words": In(Flow(self._layouts.masked_beat)),
                "step_freed": In(1),
                "steps": Out(Flow(self._layouts.step_part)),
                "freed": Out(self._layouts.advance),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, hw, width = Module(), self._hw, self._hw.rows * self._hw.lanes
        masks = add_memory(m, "masks", width, GENERATOR_STEPS, "distributed")
        weights = add_memory(m, "weights", self._layouts.beat, GENERATOR_STEPS * hw.step_beats, "distributed")
        word_arrived = self._receive(m, masks, weights)

        head, done = Signal(range(GENERATOR_STEPS)), Signal(32)  # `done` counts the reduction's words
        phase, start = Signal(range(hw.generator_cycles)), Signal()
        control = Signal(self._layouts.control)
        arrived = credit_counter(m, GENERATOR_STEPS, word_arrived, Mux(phase == 3, control.advance, 0))
        buffered = credit_counter(m, hw.weight_buffer_steps, start, self.step_freed)
        left = wire(m, self.layer.steps - done, 32)
        needed = Signal(self._layouts.advance, init=hw.depth)  # words in the window
        m.d.comb += start.eq((phase == 0) & (arrived >= needed) & (buffered != hw.weight_buffer_steps))
        m.d.sync += phase.eq(phase + (start | (phase != 0)))

        pending = [Signal(width, name=f"pending{step}", reset_less=True) for step in range(hw.depth)]
        moved = Signal(self._layouts.advance, init=hw.depth)  # by the last step; `depth` keeps nothing
        with m.If(start):
            for step, word in enumerate(pending):
                port = masks.read_port(domain="comb")
                m.d.comb += port.addr.eq(head + step)
                fresh = wire(m, Mux(step < needed, port.data, 0))
                kept = [pending[step + n] if step + n < hw.depth else fresh for n in range(1, hw.depth + 1)]
                m.d.sync += word.eq(choose(wire(m, moved - 1, range(hw.depth)), kept))
        busy, selects = self._resolve(m, phase, pending)

        near, ends = register(m, _at_most(left, 2 * hw.depth)), register(m, left <= hw.depth)
        advance: Any = needed
        for step in reversed(range(1, hw.depth)):
            advance = Mux(pending[step].any(), step, advance)
        m.d.comb += [
            control.advance.eq(advance),
            control.needed.eq(needed),
            control.last.eq(ends & (control.advance == needed)),
        ]
        m.d.sync += needed.eq(_at_most(left, hw.depth))
        with m.If(phase == 3):
            first = _at_most(self.layer.steps, hw.depth)
            later = choose(
                control.advance, [_at_most((near - n).as_unsigned(), hw.depth) for n in range(hw.depth + 1)]
            )
            m.d.sync += needed.eq(Mux(control.last, first, later))
            m.d.sync += [
                head.eq(head + control.advance),
                done.eq(Mux(control.last, 0, done + control.advance)),
            ]
            m.d.sync += moved.eq(Mux(control.last, hw.depth, control.advance))
        self._pick(m, weights, phase == 3, head, control, busy, selects)
        return m

    def _receive(self, m: Module, masks: memory.Memory, weights: memory.Memory) -> Value:
        """Writes arriving beats into the window. Returns whether one completes a word for every row."""
        hw, words = self._hw, self.words
        part, tail = Signal(range(hw.step_beats)), Signal(range(GENERATOR_STEPS))
        mask_port, weight_port = masks.write_port(granularity=hw.beat_bytes), weights.write_port()
        m.d.comb += [
            mask_port.addr.eq(tail),
            mask_port.data.eq(words.payload.mask.replicate(hw.step_beats)),
            mask_port.en.eq(words.valid << part),
            weight_port.addr.eq(Cat(part, tail)),
            weight_port.data.eq(words.payload.weights),
            weight_port.en.eq(words.valid),
        ]
        m.d.sync += Cat(part, tail).eq(Cat(part, tail) + words.valid)
        return words.valid & part.all()

    def _resolve(self, m: Module, phase: Value, pending: list[Signal]) -> tuple[Signal, list[Signal]]:
        """Returns the lanes that have a weight, and each bit of their selects, for all rows side by side."""
        hw, width = self._hw, len(pending[0])
        busy = Signal(width, reset_less=True)
        selects = [
            Signal(width, name=f"select{bit}", reset_less=True)
            for bit in range((len(hw.mux) - 1).bit_length())
        ]
        options = list(enumerate(hw.mux))[1:]
        half = (len(options) + 1) // 2
        rounds = (
            (options[:half], pending[0], [Const(0, width)] * len(selects)),
            (options[half:], busy, selects),
        )
        for cycle, (batch, has_weight, bits) in enumerate(rounds, 1):
            left, bits = list(pending), list(bits)
            for index, (step, offset) in batch:
                takes = wire(m, self._rotated(left[step], offset) & ~has_weight)
                left[step] = wire(m, left[step] & ~self._rotated(takes, -offset))
                has_weight = wire(m, has_weight | takes)
                bits = [bit | takes if index >> place & 1 else bit for place, bit in enumerate(bits)]
            with m.If(phase == cycle):
                m.d.sync += [
                    a.eq(b)
                    for a, b in zip([busy, *pending, *selects], [has_weight, *left, *bits], strict=True)
                ]
        return busy, selects

    def _rotated(self, rows: Value, offset: int) -> Value:
        """Each row's mask, with lane l showing what lane l + offset had."""
        lanes = self._hw.lanes
        return Cat(rows.word_select(row, lanes).rotate_right(offset) for row in range(self._hw.rows))

    def _pick(
        self,
        m: Module,
        weights: memory.Memory,
        begin: Value,
        head: Value,
        control: Any,
        busy: Signal,
        selects: list[Signal],
    ) -> None:
        hw, sent = self._hw, self.steps.payload
        picking, part = Signal(), Signal(range(hw.step_beats))
        kept = [
            Signal(value.shape(), name="kept", reset_less=True) for value in (head, control, busy, *selects)
        ]
        with m.If(picking):
            m.d.sync += [part.eq(part + 1), picking.eq(~part.all())]
        with m.If(begin):
            m.d.sync += [
                picking.eq(1),
                *(a.eq(b) for a, b in zip(kept, (head, control, busy, *selects), strict=True)),
            ]
        head, control, *planes = kept
        has_weight, *select_bits = (
            wire(m, choose(part, [plane.word_select(i, hw.beat_bytes) for i in range(hw.step_beats)]))
            for plane in planes
        )
        window = []
        for step in range(hw.depth):
            port = weights.read_port(domain="comb")
            m.d.comb += port.addr.eq(Cat(part, head + step))
            window.append(data.View(data.ArrayLayout(data.ArrayLayout(8, hw.lanes), hw.ports), port.data))
        picked, lanes = Signal(sent.rows.shape(), reset_less=True), []
        for place in range(hw.beat_bytes):
            row, lane = divmod(place, hw.lanes)
            select = Cat(bits[place] for bits in select_bits)
            weight = look_ahead_mux(hw, [word[row] for word in window], lane, select)
            lanes += [Mux(has_weight[place], weight, 0), select]
        with m.If(picking):
            m.d.sync += picked.eq(Cat(lanes))
        m.d.comb += [
            self.freed.eq(Mux(picking & part.all(), control.advance, 0)),
            self.steps.valid.eq(delay(m, picking, 1, reset=True)),
            sent.rows.eq(picked),
            sent.part.eq(register(m, part)),
            sent.control.eq(register(m, control)),
        ]


def _at_most(value: Value, limit: int) -> Value:
    low = value[: limit.bit_length()]
    return Mux(value[len(low) :].any() | (low > limit), limit, low)
