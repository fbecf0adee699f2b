"""Reads a Program's bytes back into layers, tiles and filters."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from hasi.errors import InputError
from hasi.jit import jit
from hasi.model.int8.arithmetic import Element
from scheduler.hardware import BURST_BEATS, Hardware
from scheduler.program import format
from scheduler.program.format import MASKS_PER_BEAT, Opcode
from scheduler.program.image import Bytes, Program, to_beats, whole_bursts
from sim.records import Record, kernel, widened


@dataclass(frozen=True, eq=False)
class FilterSet:
    """The filter groups of a tile. Arrays with a place for each filter are in output-channel order."""

    # From some filters' indices to their weights: (filters, reduction), 0 where inactive. They are read on
    # demand, since a copy of a large layer would cost more in fresh pages than reading it twice does.
    read: Callable[[NDArray[np.int64]], NDArray[np.int8]]
    parameters: NDArray  # FILTER records
    first_entries: NDArray[np.int64]
    members: NDArray[np.int64]  # (groups, rows): the filter on each row
    packed_beats: NDArray[np.int64]  # (groups,)
    takes_beat: Bytes  # (groups, dense beats): where the unpacker needs new weights; empty unless packed


@dataclass(frozen=True, eq=False)
class Layer:
    settings: Record
    tiles: NDArray
    filter_sets: list[FilterSet]
    tile_sets: NDArray[np.intp]  # each tile's filter set
    table: Bytes | None


class Decoder:
    def __init__(self, program: Program, hardware: Hardware) -> None:
        self._hardware = hardware
        self._control = to_beats(program.control, hardware)
        self._weights = program.weights
        self.activations_start = len(self._control)
        self._weights_start = self.activations_start + len(program.activations) // hardware.beat_bytes
        header = self._instructions(0, format.HEADER, Opcode.HEADER)[0]
        if header["version"] != format.VERSION:
            raise InputError(f"the Program has format version {header['version']}, not {format.VERSION}")
        if header["hardware"] != hardware.digest:
            raise InputError(f"the Program was made for other hardware than {hardware.name!r}")
        self._entry = int(header["entry"])

    def layers(self) -> Iterator[Layer]:
        address, step = self._entry, format.instruction_beats(self._hardware)
        while True:
            settings = self._instructions(address, format.LAYER, Opcode.LAYER)[0]
            tiles = self._instructions(address + step, format.TILE, Opcode.TILE, settings["tiles"])
            _, firsts, tile_sets = np.unique(tiles["descriptors"], return_index=True, return_inverse=True)
            filter_sets = [self._filter_set(settings, tiles[first]) for first in firsts]
            table = self._control[settings["table"] :][: format.TABLE_BEATS, 0] if settings["table"] else None
            yield Layer(settings, tiles, filter_sets, tile_sets, table)
            if settings["last"]:
                return
            address += step * (1 + len(tiles))

    def _instructions(self, address: int, dtype: np.dtype, opcode: Opcode, count: int = 1) -> NDArray:
        beats = self._control[address:][: count * format.instruction_beats(self._hardware)]
        records = widened(beats.reshape(count, -1)[:, : format.INSTRUCTION_BYTES].view(dtype)[:, 0])
        if (records["opcode"] != opcode).any():
            raise InputError(f"the Program has a bad opcode where a {opcode.name} instruction belongs")
        return records

    def _filter_set(self, settings: Record, tile: Record) -> FilterSet:
        hardware, rows = self._hardware, self._hardware.rows
        beats = self._control[tile["descriptors"] :][: tile["groups"] * format.descriptor_beats(hardware)]
        descriptors = beats.ravel().view(format.descriptor_dtype(hardware))
        filters, packed_beats = widened(descriptors["filters"]), descriptors["packed_beats"].astype(np.int64)
        result_words = Element(settings["conv_element"]).dtype.itemsize
        members = filters["word"] // result_words * rows + np.arange(rows)
        starts = filters["address"] - self._weights_start

        order, reduction = np.argsort(members.ravel()), settings["steps"] * hardware.lanes
        dense_beats = settings["steps"] * hardware.step_beats if settings["packed"] else 0
        takes_beat = np.zeros((len(members), dense_beats), np.uint8)
        if settings["packed"]:
            section = self._weights.reshape(-1, hardware.beat_bytes)
            weights = np.empty((members.size, reduction), np.int8)
            for group, (start, length) in enumerate(zip(starts[:, 0], packed_beats, strict=True)):
                stream = to_beats(section[start:][: whole_bursts(int(length))], hardware)
                _unpack(stream, members[group], hardware.lanes, weights, takes_beat[group])
            _compare_in_place(weights, members.ravel(), filters["threshold"].ravel())
            read: Callable = partial(weights.take, axis=0)
        else:
            bursts = self._weights.view(np.int8).reshape(-1, hardware.ports, BURST_BEATS * hardware.lanes)
            read = partial(
                _load_whole, bursts, starts.ravel(), filters["threshold"].ravel(), order, reduction
            )
        first_entries = (
            descriptors["first_position"][order // rows].astype(np.int64) // settings["entry_step"]
        )
        return FilterSet(read, filters.ravel()[order], first_entries, members, packed_beats, takes_beat)


@kernel
def _compare(source: NDArray[np.int8], threshold: int, target: NDArray[np.int8]) -> None:
    """Drops weights as the loader's threshold comparator does."""
    limit = np.uint8(threshold)
    for index in range(len(target)):
        target[index] = source[index] if np.uint8(abs(source[index])) >= limit else np.int8(0)


@jit
def _compare_in_place(weights: NDArray[np.int8], members: NDArray, thresholds: NDArray) -> None:
    for index in range(len(members)):
        if thresholds[index] > 1:
            _compare(weights[members[index]], thresholds[index], weights[members[index]])


def _load_whole(
    bursts: NDArray[np.int8],
    starts: NDArray,
    thresholds: NDArray,
    slots: NDArray,
    reduction: int,
    filters: NDArray[np.int64],
) -> NDArray[np.int8]:
    """Reads whole filters from DRAM.

    `starts` and `thresholds` are in the order of descriptors. `slots` is each filter's place there.
    """
    weights = np.empty((len(filters), reduction), np.int8)
    _load_slots(bursts, starts, thresholds, slots[filters], weights)
    return weights


@kernel
def _load_slots(
    bursts: NDArray[np.int8], starts: NDArray, thresholds: NDArray, slots: NDArray, weights: NDArray[np.int8]
) -> None:
    _, ports, size = bursts.shape
    for index in range(len(slots)):
        target, slot = weights[index], slots[index]
        first, port = starts[slot] // BURST_BEATS, slot % ports
        for burst in range(-(-len(target) // size)):
            _compare(bursts[first + burst, port], thresholds[slot], target[burst * size : (burst + 1) * size])


@jit
def _unpack(
    stream: Bytes, members: NDArray, lanes: int, weights: NDArray[np.int8], takes_beat: Bytes
) -> None:
    """Expands one group's masks and active weights, taking beats in the unpacker's order."""
    beat_bytes = stream.shape[1]
    ports, step_beats = beat_bytes // lanes, len(members) * lanes // beat_bytes
    held = np.zeros(2 * beat_bytes + 1, np.uint8)  # the beat in hand, then the next in the stream
    masks, taken, used = stream[0], 0, np.uint64(beat_bytes)
    for index in range(len(takes_beat)):
        if index % MASKS_PER_BEAT == 0:
            masks, taken = stream[taken], taken + 1
        following = stream[min(taken, len(stream) - 1)]
        for place in range(beat_bytes):
            held[beat_bytes + place] = following[place]
        bit = np.uint64(index % MASKS_PER_BEAT * beat_bytes)
        for port in range(ports):
            word = weights[members[index % step_beats * ports + port], index // step_beats * lanes :]
            for lane in range(lanes):
                active = masks[bit >> np.uint64(3)] >> (bit & np.uint64(7)) & np.uint64(1)
                word[lane] = held[used] * active
                used += active
                bit += np.uint64(1)
        if used > beat_bytes:
            for place in range(beat_bytes):
                held[place] = following[place]
            takes_beat[index], taken, used = 1, taken + 1, used - np.uint64(beat_bytes)
