"""The arbiter: picks one client's request, which the reader takes in the next cycle."""

from sim.records import Record, record_type
from sim.timing import reader
from sim.timing.counters import unit

# Those clients' requests that come from a register, and the client that was picked in the last cycle.
STATE = record_type("sequencer", "descriptor", "weights", "residual_room", "picked")


@unit
def pick(arbiter: Record, input_asks: bool, urgent: bool, residual_asks: bool) -> int:
    """Returns the client whose burst goes next. An input tile that the array waits for comes early."""
    if arbiter.sequencer != reader.NOBODY:
        return arbiter.sequencer
    if arbiter.descriptor:
        return reader.DESCRIPTOR
    if input_asks and urgent:
        return reader.INPUT
    if residual_asks and arbiter.residual_room:
        return reader.RESIDUAL
    if arbiter.weights:
        return reader.WEIGHTS
    return reader.INPUT if input_asks else reader.NOBODY
