"""How the generator's registers agree with `Properties`, which makes the proof inductive.

This is the only part of the proof that looks inside the generator. It is proved too, never just assumed, so
a mistake here can make the proof fail but cannot make it pass.
"""

import sys
from types import SimpleNamespace

from amaranth import Array, Cat, Mux, Signal

from hw.rtl.parts import wire

RESOLVED = 3  # the cycle in which a step concludes
RETURN_CYCLES = 6  # at most, from one rest to the next


def implies(condition, *facts):
    return ~condition | Cat(facts).all()


def elaborate_openly(unit, platform):
    """A unit's module, and the local variables of each of its methods, which are what hold its registers."""
    scopes, profiler = {}, sys.getprofile()

    def keep(frame, event, _):
        if event == "return" and frame.f_locals.get("self") is unit:
            scopes.setdefault(frame.f_code.co_name, SimpleNamespace(**frame.f_locals))

    sys.setprofile(keep)
    try:
        return unit.elaborate(platform), scopes
    finally:
        sys.setprofile(profiler)


class Invariant:
    """The generator *rests* when no step is being picked or sent, and it waits or has just resolved one."""

    def __init__(self, properties, platform):
        self.generator, scopes = elaborate_openly(properties.unit, platform)
        self._p, self._g = properties, scopes["elaborate"]
        self._receive, self._pick = scopes["_receive"], scopes["_pick"]
        self._masks, self._weights = (
            ram.read_port(domain="comb") for ram in (self._g.masks, self._g.weights)
        )

    def check(self, m):
        """Returns whether it rests with every fact true, and whether it is that or on its way to a rest."""
        waits, resolved = self._g.phase == 1, self._g.phase == 1 << RESOLVED
        rests = wire(m, (waits | resolved) & ~self._pick.picking & ~self._p.unit.steps.valid)
        facts = Cat(
            *self._counts(resolved),
            *self._followed(m),
            implies(waits, *self._waiting()),
            implies(resolved, *self._resolved()),
        )
        settled, away = wire(m, rests & facts.all()), Signal(range(RETURN_CYCLES + 1))
        m.d.sync += away.eq(Mux(rests, 0, away + 1))
        return settled, Mux(rests, settled, away + 1 < RETURN_CYCLES)

    def _counts(self, resolved):
        p = self._p
        yield from (self._receive.part == p.part_in, self._pick.part == 0, p.part_out == 0)
        yield from (self._g.arrived == p.ahead, p.unfreed == p.ahead, p.ahead + (p.part_in != 0) <= p.ring)
        heads, just_reset = self._g.heads, self._g.was_reset
        yield self._receive.tail == (heads[0] + p.ahead)[: len(heads[0])]
        yield from (head == (heads[0] + step)[: len(head)] for step, head in enumerate(heads))
        yield from (just_reset | (self._g.left == p.left), p.done < p.chosen.length)
        yield implies(just_reset, ~resolved, p.done == 0, p.ahead == 0, self._g.moved == p.hw.depth)
        yield self._g.needed == Mux(just_reset, p.hw.depth, p.needed)
        yield self._p.unit.freed == 0
        yield from (self._g.buffered == p.buffered + resolved, self._g.buffered <= p.hw.weight_buffer_steps)
        yield p.waited <= Mux(resolved, 3, 0)

    def _followed(self, m):
        p = self._p
        slot = wire(m, self._g.heads[0] + p.distance, self._g.heads[0].shape())
        m.d.comb += [self._masks.addr.eq(slot), self._weights.addr.eq(Cat(p.part, slot))]
        yield implies(p.passed, p.sent, p.used == (p.active & (p.value != 0)))
        yield implies(p.used, p.sent, p.active, p.value != 0)
        yield implies(
            p.in_flight,
            p.distance < p.ahead + (p.part < p.part_in),
            self._bit(self._masks.data) == p.active,
            self._weights.data.word_select(p.place, 8) == p.value,
        )

    def _bit(self, plane):
        return plane.bit_select(Cat(self._p.chosen.lane, self._p.chosen.row), 1)

    def _waiting(self):
        """The masks that the last step did not move past lie `moved` places further on, until they move."""
        p, moved, pending = self._p, self._g.moved, self._g.pending
        yield from (moved >= 1, moved <= p.hw.depth)
        lag = Mux(self._g.has_moved, 0, moved)
        for step, masks in enumerate(pending):
            is_kept = (step >= lag) & (step - lag + moved < p.hw.depth)
            yield implies(is_kept & (step - lag >= p.needed), masks == 0)
            yield implies(is_kept & (step - lag < p.needed), step - lag < p.ahead)
        is_kept = (p.distance + moved < p.hw.depth) & (p.distance < p.needed)
        unused = Mux(is_kept, self._bit(Array(pending)[p.distance + lag]), p.active)
        yield implies(p.in_flight & (p.value != 0), unused + p.used == p.active)

    def _resolved(self):
        """An active weight is pending, or has one lane in this step, or has been used."""
        p, hw, pending = self._p, self._p.hw, self._g.pending
        yield from (
            self._g.occupied == Cat(masks.any() for masks in pending[1:]),
            self._g.near == Mux(p.left < 2 * hw.depth, p.left, 2 * hw.depth),
            self._g.ends == (p.left <= hw.depth),
            p.needed <= p.ahead,
        )
        yield from (implies(step >= p.needed, masks == 0) for step, masks in enumerate(pending))
        planes = [self._g.busy, *self._g.selects]
        takers = 0
        for lane in range(hw.lanes):
            busy, *select = (plane.word_select(p.chosen.row, hw.lanes)[lane] for plane in planes)
            takers += busy & p.reaches(lane, Cat(select))
            yield p.staged(lane, Cat(select))
        later = (p.distance != 0) & self._bit(Array(pending)[p.distance])
        yield implies(
            p.in_flight & (p.value != 0),
            Mux(p.distance < p.needed, later + takers, p.active) + p.used == p.active,
        )
