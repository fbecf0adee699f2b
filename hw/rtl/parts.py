"""Small pieces that several units use."""

from collections.abc import Sequence
from typing import Any

from amaranth import ClockSignal, Instance, Module, Mux, ResetSignal, Signal, Value
from amaranth.hdl import ShapeLike, ValueLike
from amaranth.lib import wiring


def register(m: Module, value: Any, shape: ShapeLike | None = None, *, name: str | None = None) -> Any:
    """`value` a cycle later. Data needs no reset."""
    held = Signal(value.shape() if shape is None else shape, reset_less=True, name=name, src_loc_at=1)
    m.d.sync += held.eq(value)
    return held


def wire(m: Module, value: Any, shape: ShapeLike | None = None) -> Any:
    """A name for `value`, so that its logic is built once."""
    named = Signal(value.shape() if shape is None else shape, src_loc_at=1)
    m.d.comb += named.eq(value)
    return named


def delay(m: Module, value: Any, cycles: int, *, reset: bool = False) -> Any:
    """`value`, some cycles later. Set `reset` for a flag that causes anything."""
    for _ in range(cycles):
        later = Signal(value.shape(), reset_less=not reset, name="delayed")
        m.d.sync += later.eq(value)
        value = later
    return value


def credit_counter(m: Module, limit: int, gains: ValueLike, losses: ValueLike) -> Signal:
    """Returns a count from 0 to `limit`, which gains and loses in each cycle."""
    count = Signal(range(limit + 1), src_loc_at=1)
    m.d.sync += count.eq(count + gains - losses)
    return count


def taken(port: Any) -> Value:
    """Whether a stream transfers in this cycle."""
    return port.valid & port.ready


def choose(index: Value, choices: Sequence[Any]) -> Any:
    """`choices[index]` as a tree of 2:1 multiplexers, so that an unknown on another input stays there."""
    layer = [Value.cast(choice) for choice in choices]
    for bit in index:
        layer = [
            Mux(bit, layer[i + 1], layer[i]) if i + 1 < len(layer) else layer[i]
            for i in range(0, len(layer), 2)
        ]
    return layer[0]


def popcount(bits: Value) -> Value:
    half = len(bits) // 2
    return popcount(bits[:half]) + popcount(bits[half:]) if half else bits


class Loop:
    """Counts from 0 to `limit` - 1, round and round. `last` is a register, so that it may steer much.

    It needs one cycle at 0 to notice a new `limit`.
    """

    def __init__(self, m: Module, limit: Value) -> None:
        self.index, self.first, self.last = Signal(len(limit)), Signal(init=1), Signal(reset_less=True)
        self.step = Signal()
        with m.If(self.step):
            m.d.sync += [self.index.eq(Mux(self.last, 0, self.index + 1)), self.first.eq(self.last)]
        with m.If(self.step & ~self.last):
            m.d.sync += self.last.eq(self.index + 2 == limit)
        with m.Elif(self.step | self.first):
            m.d.sync += self.last.eq(limit == 1)


class Copy(wiring.Component):
    """One of many instances of a unit that has no reset state, so that the Verilog holds it only once.

    The platform passed to elaboration is a dictionary, which collects such units by module name.
    """

    def __init__(self, module: str, unit: wiring.Component) -> None:
        self._module, self._unit = module, unit
        super().__init__(unit.signature)

    def elaborate(self, platform: dict[str, wiring.Component]) -> Instance:
        platform[self._module] = self._unit
        ports = [
            ("i" if member.flow is wiring.In else "o", "__".join(map(str, path)), Value.cast(value))
            for path, member, value in self.signature.flatten(self)
        ]
        return Instance(self._module, ("i", "clk", ClockSignal()), ("i", "rst", ResetSignal()), *ports)
