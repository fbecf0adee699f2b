"""A closed-form estimate of resource use, to refuse a hopeless design before it is elaborated.

RAM and DSP counts follow the shapes in `hw.rtl`. LUT costs are rough: they are fitted to the presets.
"""

from dataclasses import dataclass
from math import ceil

from scheduler.boards import BOARDS, LUT_SHARE, Resources
from scheduler.hardware import BURST_BEATS, STAGING_ENTRIES, Hardware

HP_PORTS = 4
HP_PORT_BITS = 128
_LUT_RAM_DEPTH = 64  # a memory no deeper than this is made of LUTs
_BRAM18_SHAPES = ((512, 36), (1024, 18), (2048, 9), (4096, 4), (8192, 2), (16384, 1))  # (depth, bits)
_URAM_SHAPE = (4096, 72)
# How many times its budget an estimate may be while Vivado, which maps differently, might still succeed.
_DOUBT = {"lut": 1.25 / LUT_SHARE, "dsp": 1.1, "bram": 1.1}

_Memory = tuple[int, int, int]  # copies, depth, bits


@dataclass(frozen=True)
class Demand:
    estimated: float
    available: float  # in the board's budget
    exceeded: bool  # so the design does not fit, going by the estimate
    too_much: bool  # exceeded by more than the estimate's doubt


def estimate(hw: Hardware) -> dict[str, Demand]:
    """Returns what the design asks of its board, by resource. BRAM is in 36 Kb blocks."""
    budget = BOARDS[hw.board].budget
    in_uram, others = (_buffers(hw), _queues(hw)) if budget.uram else ([], _buffers(hw) + _queues(hw))
    in_luts = [memory for memory in others if memory[1] <= _LUT_RAM_DEPTH]
    in_bram = [memory for memory in others if memory[1] > _LUT_RAM_DEPTH]
    used = Resources(
        lut=_logic_luts(hw) + sum(map(_ram_luts, in_luts)),
        ff=0,  # never the limit
        dsp=_dsps(hw),
        bram=sum(min(_blocks(m, shape) for shape in _BRAM18_SHAPES) for m in in_bram) / 2,
        uram=sum(_blocks(memory, _URAM_SHAPE) for memory in in_uram),
    )
    demands, exceeded = {}, used.beyond(budget)
    for name in ("lut", "dsp", "bram", "uram"):
        needed, available = getattr(used, name), getattr(budget, name)
        demands[name] = Demand(needed, available, name in exceeded, needed > available * _DOUBT.get(name, 1))
    for name, needed, available in (
        ("hp_ports", hw.ports, HP_PORTS),
        ("hp_port_bits", 8 * hw.lanes, HP_PORT_BITS),
    ):
        demands[name] = Demand(needed, available, needed > available, needed > available)
    return demands


def _buffers(hw: Hardware) -> list[_Memory]:
    """The input banks and the output lanes. A lane's eight byte enables take nine bits each."""
    return [(hw.columns, 2 * hw.bank_entries, 8 * hw.entry_bytes), (hw.rows, 2 * hw.output_words // 8, 72)]


def _queues(hw: Hardware) -> list[_Memory]:
    return [
        (hw.step_beats, hw.weight_buffer_steps, hw.beat_bytes * (8 + _select_bits(hw))),  # weight buffer
        (2, hw.queue_beats, 8 * hw.beat_bytes),  # weights and residuals
        (hw.ports, hw.queue_beats, 9 * hw.lanes),  # writes
        (hw.ports, hw.outstanding_bursts * BURST_BEATS, 8 * hw.lanes),  # reads
    ]


def _select_bits(hw: Hardware) -> int:
    return (len(hw.mux) - 1).bit_length()


def _blocks(memory: _Memory, shape: tuple[int, int]) -> int:
    copies, depth, bits = memory
    return copies * ceil(depth / shape[0]) * ceil(bits / shape[1])


def _ram_luts(memory: _Memory) -> int:
    """Eight LUTs hold 32 x 14 bits or 64 x 7."""
    return 8 * min(_blocks(memory, shape) for shape in ((32, 14), (64, 7)))


def _dsps(hw: Hardware) -> int:
    """Two columns share a multiplier. A row has two to requantise and two on the store path."""
    return hw.macs // 2 + 4 * hw.rows


def _logic_luts(hw: Hardware) -> int:
    """A MAC's 9-bit MUX and its share of the adders, the staging windows, each column and each row."""
    mux_luts_per_bit = ceil((len(hw.mux) - 1) / 3)
    staging_reads = ceil((hw.depth - 1) / hw.refill_words) + 1
    return (
        hw.macs * (9 * mux_luts_per_bit + 20)
        + _ram_luts((staging_reads * hw.columns // 2, STAGING_ENTRIES, 18 * hw.entry_bytes))
        + 9 * hw.lanes * hw.depth * hw.columns
        + 56 * hw.lanes * hw.columns
        + 144 * hw.lanes * hw.rows
    )
