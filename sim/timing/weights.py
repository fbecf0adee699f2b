"""The weight path: descriptors, then weight streams, the unpacker and the MUX signal generator.

Groups are numbered in the order that they run. `groups[n]` gives that group's row in `advances` and
`takes_beat`, and the length of its stream.
"""

from numpy.typing import NDArray

from scheduler.hardware import BURST_BEATS, GENERATOR_STEPS, GROUP_QUEUE
from scheduler.program.format import MASKS_PER_BEAT
from sim.records import Record, record_type
from sim.timing import array, reader
from sim.timing.counters import seen, unit

DESCRIPTOR_DELAY = reader.DELIVERY_DELAY + 1  # assembled, then queued
QUEUE_DELAY = reader.DELIVERY_DELAY + 2  # written to the queue, read from it, then registered
UNPACK_DELAY = 4  # merge, align, expand, compare
RESOLVE_CYCLES = 4  # from a step's start to the first cycle of picking its weights

GROUP = record_type("schedule", "stream_beats")
DESCRIPTORS = record_type("tile", "group", "requested")
LOADER = record_type("group", "left", "rows", "claimed")
UNPACKER = record_type("group", "beat", "masks")
GENERATOR = record_type("group", "step", "head", "next_start")


@unit
def wants_descriptor(descriptors: Record, history: NDArray, now: int, hw: Record) -> bool:
    return (
        descriptors.tile < seen(history, now, 1).tiles_issued
        and descriptors.requested - seen(history, now, array.drain_delay(hw)).groups_drained < GROUP_QUEUE
    )


@unit
def take_descriptor(descriptors: Record, tiles: NDArray) -> None:
    descriptors.requested += 1
    descriptors.group += 1
    if descriptors.group == tiles[descriptors.tile].groups:
        descriptors.tile += 1
        descriptors.group = 0


@unit
def wants_beats(loader: Record, history: NDArray, now: int, hw: Record) -> bool:
    room = hw.queue_beats - loader.claimed + seen(history, now, 1).weights_taken
    return loader.left > 0 and room >= BURST_BEATS * hw.step_beats


@unit
def take_beats(loader: Record, hw: Record, layer: Record) -> int:
    """Returns the beats that this burst completes. Whole filters arrive `ports` rows at a time."""
    beats = min(loader.left, BURST_BEATS)
    loader.claimed += beats
    if not layer.packed:
        loader.rows += hw.ports
        if loader.rows < hw.rows:
            return 0
        loader.rows = 0
    loader.left -= beats
    if loader.left == 0:
        loader.group += 1
    return beats if layer.packed else beats * hw.step_beats


@unit
def start_stream(loader: Record, history: NDArray, now: int, groups: NDArray) -> None:
    if loader.left == 0 and loader.group < seen(history, now, DESCRIPTOR_DELAY).descriptors_arrived:
        loader.left = groups[loader.group].stream_beats


@unit
def unpack(
    unpacker: Record,
    live: Record,
    history: NDArray,
    now: int,
    hw: Record,
    layer: Record,
    groups: NDArray,
    takes_beat: NDArray,
) -> None:
    available = live.weights_taken < seen(history, now, QUEUE_DELAY).weights_arrived
    if layer.packed and unpacker.masks == 0:
        if available:
            live.weights_taken += 1
            unpacker.masks = MASKS_PER_BEAT
        return
    takes = takes_beat[groups[unpacker.group].schedule, unpacker.beat] if layer.packed else 1
    if takes and not available:
        return
    freed = seen(history, now, RESOLVE_CYCLES + hw.step_beats).words_scheduled
    if live.beats_unpacked == (freed + GENERATOR_STEPS) * hw.step_beats:
        return
    live.weights_taken += takes
    live.beats_unpacked += 1
    unpacker.masks -= 1
    unpacker.beat += 1
    if unpacker.beat == layer.steps * hw.step_beats:
        unpacker.group += 1
        unpacker.beat = unpacker.masks = 0


@unit
def generate(
    generator: Record,
    live: Record,
    history: NDArray,
    now: int,
    hw: Record,
    layer: Record,
    groups: NDArray,
    advances: NDArray,
) -> None:
    if live.steps_made - seen(history, now, 1).steps_freed == hw.weight_buffer_steps:
        return
    needed = live.words_scheduled + min(hw.depth, layer.steps - generator.head)
    if now < generator.next_start or seen(history, now, UNPACK_DELAY).beats_unpacked < needed * hw.step_beats:
        return
    advance = advances[groups[generator.group].schedule, generator.step]
    generator.next_start = now + hw.generator_cycles
    live.steps_made += 1
    live.words_scheduled += advance
    generator.step += 1
    generator.head += advance
    if generator.head == layer.steps:
        generator.group += 1
        generator.step = generator.head = 0
