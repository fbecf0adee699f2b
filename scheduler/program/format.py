"""The Program's records, declared once. The scheduler, the simulator and the RTL all read these.

Fields are little-endian and unpadded. Addresses count beats from the start of the Program.
A pair is (y, x). A *position* is the place of an entry in a half of the input buffer; see
docs/architecture.md.
"""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scheduler.hardware import Hardware

VERSION = 2
INSTRUCTION_BYTES = 128
TABLE_BEATS = 256  # a look-up table has one entry in the first byte of each beat
DESCRIPTOR_ROW_BYTES = 16  # a filter takes 14; what is left over holds the fields of the group
MASKS_PER_BEAT = 8
NO_WEIGHTS = 128  # the threshold that no weight reaches


class Opcode(IntEnum):
    HEADER = 0xD5
    LAYER = 0x01
    TILE = 0x02


def _record(size: int, **fields: str) -> np.dtype:
    formats = [np.dtype(code).newbyteorder("<") for code in fields.values()]
    return np.dtype({"names": list(fields), "formats": formats, "itemsize": size})


HEADER = _record(
    INSTRUCTION_BYTES,
    opcode="u1",
    version="u1",
    hardware="u4",  # Hardware.digest
    entry="u4",  # the first LAYER to run
    write_start="u4",  # writes outside [write_start, write_end) stop the run
    write_end="u4",
)

LAYER = _record(
    INSTRUCTION_BYTES,
    opcode="u1",
    last="u1",  # the run ends after this layer
    tiles="u4",  # TILE instructions that follow
    # Weights
    packed="u1",  # streams hold bit masks and active weights, instead of every weight
    steps="u4",  # words in each filter's reduction
    # Input: DRAM strides, then the layout in the input buffer
    input_element="u1",
    input_row_stride="u4",
    input_run_stride="u4",
    pixel_beats="u2",
    pixel_entries="u2",
    entry_step="u4",  # positions from one entry of a pixel to the next
    plane="(2,)i4",  # positions from one stride phase to the next
    wrap="(2,)i4",  # positions to add when the phase wraps
    # Convolution
    kernel="(2,)u2",
    stride="(2,)u1",
    dilation="(2,)u2",
    tap_phase="(2,)u1",  # dilation modulo stride
    tap_step="(2,)i4",  # positions from one tap to the next, before any wrap
    tap_entries="u2",  # entries of a pixel that one group reads
    row_span="u2",  # input columns that one row of the pixel grid covers
    column_step="(2,)u2",  # input rows and columns from one set of `columns` pixels to the next
    conv_element="u1",
    pixel_words="u2",  # output-buffer words from one pixel to the next
    # Store path: look-up, pool, then rescale and residual add
    table="u4",  # 0 for none
    pool_element="u1",
    average="u1",
    pool_kernel="(2,)u2",
    pool_stride="(2,)u2",
    pool_dilation="(2,)u1",
    pool_tap_step="(2,)i4",  # in output-buffer words
    pool_pixel_step="(2,)i4",
    residual_offset="i4",  # from an output address to its residual's; 0 for none
    residual_element="u1",
    multipliers="(2,)u2",  # of the pooled value and of the residual
    shift="u1",
    output_element="u1",
    output_row_stride="u4",
    output_run_stride="u4",
)

TILE = _record(
    INSTRUCTION_BYTES,
    opcode="u1",
    # The input rectangle: `input_size[0]` rows of runs of beats
    input_address="u4",
    input_size="(2,)u2",
    input_runs="u2",
    input_run_beats="u4",
    # The first tap of the first pixel, relative to that rectangle. Padding lies outside it.
    origin="(2,)i4",
    origin_phase="(2,)u1",
    origin_position="i4",
    pixels="u4",  # of the pixel grid
    descriptors="u4",
    groups="u2",
    # The first pool tap of the first output pixel, relative to the convolution's results
    conv_size="(2,)u2",
    pool_origin="(2,)i4",
    pool_address="i4",
    words="u2",  # stored for each output pixel
    first_byte="u2",  # bytes of a pixel's first beat to leave alone: the channel offset of a Concat
    end_byte="u2",  # bytes of a pixel's last beat to write
    output_address="u4",
    output_size="(2,)u2",
    output_runs="u2",
    output_run_beats="u4",
)

FILTER = _record(
    14,
    address="u4",  # of its words, on the port of its row; when packed, of the group's stream
    bias="i4",
    multiplier="u2",
    word="u2",  # where its results go within a pixel of the output buffer
    shift="u1",
    threshold="u1",
)


def descriptor_dtype(hardware: Hardware) -> np.dtype:
    """Returns the record of a filter group: where its input channels start, and a filter for each row."""
    return np.dtype(
        {
            "names": ["packed_beats", "first_position", "filters"],
            "formats": ["<u4", "<u4", (FILTER, (hardware.rows,))],
            "itemsize": descriptor_beats(hardware) * hardware.beat_bytes,
        }
    )


def descriptor_beats(hardware: Hardware) -> int:
    return -(-DESCRIPTOR_ROW_BYTES * hardware.rows // hardware.beat_bytes)


def instruction_beats(hardware: Hardware) -> int:
    return -(-INSTRUCTION_BYTES // hardware.beat_bytes)


def encode(dtype: np.dtype, hardware: Hardware, count: int = 1, /, **values: Any) -> NDArray[np.uint8]:
    """Returns `count` instructions as (count, bytes).

    Raises OverflowError for a value that its field cannot hold.
    """
    records = np.zeros(count, dtype)
    for name, value in values.items():
        limits, numbers = np.iinfo(dtype[name].base), np.asarray(value, np.int64)
        if numbers.min() < limits.min or numbers.max() > limits.max:
            raise OverflowError(f"its {name} exceeds the instruction's limit of {limits.max}")
        records[name] = numbers
    padding = instruction_beats(hardware) * hardware.beat_bytes - INSTRUCTION_BYTES
    return np.pad(records.view(np.uint8).reshape(count, -1), ((0, 0), (0, padding)))
