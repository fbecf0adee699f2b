"""The one rounding rule: see `hasi.model.int8.arithmetic.requantise`."""

from amaranth import Cat, Const, Module, Mux, Value, signed

from hw.rtl.parts import register, wire

KEPT_BITS = 10  # a byte of either kind, its sign, and the half below it


def round_to_byte(m: Module, value: Value, shift: Value, is_signed: Value) -> Value:
    """`value / 2**shift` with halves rounded up, saturated to int8 or uint8, `latency.ROUND` cycles later."""
    negative, overflows = value[-1], []
    bits = Cat(Const(0, 1), value, negative.replicate(KEPT_BITS + (1 << len(shift))))
    for place in reversed(range(len(shift))):  # long shifts first: each level is narrower than the last
        keep = KEPT_BITS + (1 << place) - 1
        dropped = bits[keep:] ^ negative.replicate(len(bits) - keep)
        overflows.append(Mux(shift[place], dropped[1 << place :].any(), dropped.any()))
        bits = wire(m, Mux(shift[place], bits[1 << place :][:keep], bits[:keep]))
    halves, negative = register(m, bits).as_signed(), register(m, negative)
    too_large = wire(m, register(m, Cat(overflows)).any() | (halves[-1] != negative))

    rounded = wire(m, (halves + 1) >> 1, signed(KEPT_BITS))
    # These compare `halves`, not `rounded`, so as not to wait for the adder.
    below = Mux(too_large, negative, Mux(is_signed, halves[-2:] == 0b10, negative))
    above = Mux(
        too_large, ~negative, ~negative & Mux(is_signed, halves[-2] | halves[:-2].all(), halves[:-1].all())
    )
    return register(
        m, Mux(below, Mux(is_signed, 0x80, 0), Mux(above, Mux(is_signed, 0x7F, 0xFF), rounded[:8]))
    )
