"""Host-made masks, as in the paper: a stream of bit masks and active weights for each filter group."""

import numpy as np
from numpy.typing import NDArray

from hasi.jit import jit
from scheduler.hardware import BURST_BEATS, Hardware
from scheduler.program.format import MASKS_PER_BEAT
from scheduler.program.image import Bytes, to_image, whole_bursts


def pack(
    section: Bytes, filters: NDArray[np.int64], steps: int, thresholds: Bytes, hardware: Hardware
) -> tuple[Bytes, NDArray[np.int64], NDArray[np.int64]]:
    """Returns the streams' DRAM image, their first beats and their lengths.

    `filters` and `thresholds` are (groups, rows). Each filter is `steps` words from that beat of `section`.
    """
    blocks = section.view(np.int8).reshape(-1, hardware.ports, BURST_BEATS, hardware.lanes)
    dense_beats = steps * hardware.step_beats
    longest = whole_bursts(dense_beats + -(-dense_beats // MASKS_PER_BEAT))
    beats = np.zeros((len(filters) * longest, hardware.beat_bytes), np.uint8)
    starts, lengths = np.zeros((2, len(filters)), np.int64)
    end = 0
    for group in range(len(filters)):
        mask, active = _split(blocks, filters[group], steps, thresholds[group])
        starts[group], lengths[group] = end, _interleave(mask, active, beats[end:])
        end += whole_bursts(lengths[group])
    return to_image(beats[:end], hardware), starts, lengths


@jit
def _split(
    blocks: NDArray[np.int8], starts: NDArray[np.int64], steps: int, thresholds: Bytes
) -> tuple[Bytes, Bytes]:
    """Returns a group's mask, a byte for each weight, and its active weights, by step and then by row."""
    _, ports, _, lanes = blocks.shape
    mask = np.empty(steps * len(starts) * lanes, np.uint8)
    active = np.empty(len(mask), np.uint8)
    place = count = np.uint64(0)
    for step in range(steps):
        for row in range(len(starts)):
            block, beat = divmod(starts[row] + step, BURST_BEATS)
            word, threshold = blocks[block, row % ports, beat], np.int64(thresholds[row])
            for lane in range(lanes):
                is_active = np.uint64(abs(np.int64(word[lane])) >= threshold)
                mask[place], active[count] = is_active, word[lane]
                place += np.uint64(1)
                count += is_active
    return mask, active[:count]


@jit
def _interleave(mask: Bytes, active: Bytes, beats: Bytes) -> int:
    """Writes beats in the order that the unpacker wants them, and returns how many.

    A beat of masks covers eight dense beats. A beat of weights comes just before its first byte is needed.
    """
    beat_bytes = beats.shape[1]
    bytewise = mask.view(np.uint64).reshape(-1, beat_bytes // 8)
    written = mask_beat = needed = sent = 0
    for index in range(len(bytewise)):
        if index % MASKS_PER_BEAT == 0:
            mask_beat, written = written, written + 1
        for part in range(beat_bytes // 8):
            flags = bytewise[index, part]  # one multiply gathers its eight flags, another adds them up
            place = index % MASKS_PER_BEAT * (beat_bytes // 8) + part
            beats[mask_beat, place] = flags * np.uint64(0x0102040810204080) >> np.uint64(56)
            needed += int(np.int64(flags * np.uint64(0x0101010101010101) >> np.uint64(56)))
        if needed > sent:
            for place in range(min(beat_bytes, len(active) - sent)):
                beats[written, place] = active[sent + place]
            sent, written = sent + beat_bytes, written + 1
    return written
