"""Whatever stops a run, it says why, leaves nothing open on AXI, and the next Program runs right.

The system itself requires an idle bus at every interrupt, and the monitor watches throughout.
"""

import numpy as np
import pytest

from hw.build import verilog
from hw.register_map import Error, Status
from scheduler.program.format import HEADER, LAYER, TILE, Opcode
from tests.hw import icarus
from tests.hw.programs import (
    edited,
    final_image,
    job_for,
    long_reduction,
    residual_block,
    simulated,
    wide_output,
)
from tests.hw.system import run_with_stalls
from tests.networks import TINY


def sections(run):
    """The byte ranges of the activations and of the weights."""
    program = run.program
    start, end = len(program.control), len(program.control) + len(program.activations)
    return range(start, end), range(end, end + len(program.weights))


def beats(run):
    return sections(run)[1].start // TINY.beat_bytes


FAULTS = {
    "header opcode": (Error.BAD_OPCODE, lambda run: edited(run, 0, HEADER, opcode=0)),
    "layer opcode": (Error.BAD_OPCODE, lambda run: edited(run, 1, LAYER, opcode=Opcode.TILE)),
    "opcode behind a running tile": (Error.BAD_OPCODE, lambda run: edited(run, 1, LAYER, tiles=2)),
    "version": (Error.BAD_VERSION, lambda run: edited(run, 0, HEADER, version=lambda old: old + 1)),
    "digest": (Error.WRONG_HARDWARE, lambda run: edited(run, 0, HEADER, hardware=lambda old: old ^ 1 << 31)),
    "header unreadable": (Error.READ_FAILED, lambda run: job_for(run, unreadable=range(4))),
    "last port's weights unreadable": (
        Error.READ_FAILED,
        lambda run: job_for(run, unreadable=sections(run)[1][64:128]),
    ),
    "unwritable": (Error.WRITE_FAILED, lambda run: job_for(run, unwritable=sections(run)[0])),
    "last word unwritable": (
        Error.WRITE_FAILED,
        lambda run: job_for(run, unwritable=sections(run)[0][-64:]),
    ),
    "window past the size": (Error.OUT_OF_BOUNDS, lambda run: job_for(run, size_beats=beats(run) - 1)),
    "write before the window": (Error.OUT_OF_BOUNDS, lambda run: edited(run, 2, TILE, output_address=0)),
    "write that runs out of the window": (
        Error.OUT_OF_BOUNDS,
        lambda run: edited(run, 2, TILE, output_address=beats(run) - 2),
    ),
    "empty write": (Error.OUT_OF_BOUNDS, lambda run: edited(run, 2, TILE, output_run_beats=0)),
    "empty read": (Error.READ_FAILED, lambda run: edited(run, 2, TILE, input_run_beats=0)),
    "read across a page": (Error.READ_FAILED, lambda run: edited(run, 0, HEADER, entry=4096 // 8 - 1)),
}


def then_recovers(*cases):
    """Runs the job of each (run, job), then a sound Program elsewhere. Returns the jobs' outcomes."""
    sound = simulated(residual_block, TINY, on_chip=False, seed=1)
    sequence = [each for _, job in cases for each in (job, job_for(sound, base=0x7000))]
    outcomes, _ = icarus.run(
        verilog.accelerator(TINY), verilog.TOP, run_with_stalls, TINY, sequence, len(cases)
    )
    for outcome in outcomes[1::2]:
        assert outcome.registers["error"] == Error.NONE
        assert outcome.registers["cycles_low"] == outcome.layer_ends[-1]
        np.testing.assert_array_equal(outcome.image, final_image(sound))
    for (run, job), outcome in zip(cases, outcomes[::2], strict=True):
        assert set(np.flatnonzero(outcome.image != job.image).tolist()) <= set(sections(run)[0])
    assert all(outcome.guards_intact for outcome in outcomes)
    return outcomes[::2]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_sets_its_error(fault):
    error, spoil = FAULTS[fault]
    run = simulated(residual_block, TINY)
    (outcome,) = then_recovers((run, spoil(run)))
    assert (outcome.registers["status"], outcome.registers["error"]) == (Status.DONE, error)
    assert outcome.registers["layers"] == 0


def cut_short(how):
    """Outcomes of runs cut in their first fetch, with partial sums in the grid, and in a write burst."""
    long, wide = simulated(long_reduction, TINY), simulated(wide_output, TINY)
    cuts = [(wide, ("m_axi0_r", 3)), (long, ("m_axi0_r", 200)), (wide, ("m_axi0_w", 5))]
    outcomes = then_recovers(*((run, job_for(run, **{how: cut})) for run, cut in cuts))
    assert all(outcome.interrupted_traffic for outcome in outcomes)
    assert 0 == outcomes[0].transfers["m_axi0_w"] < outcomes[-1].transfers["m_axi0_w"]
    assert not any(outcome.layer_ends for outcome in outcomes)
    return outcomes


def test_abort():
    for outcome in cut_short("abort_after"):
        assert (outcome.registers["status"], outcome.registers["error"]) == (Status.DONE, Error.ABORTED)


def test_reset_in_mid_run():
    for outcome in cut_short("reset_after"):
        assert outcome.interrupt_cycle is None
        assert {name for name, value in outcome.registers.items() if value} == {"version", "hardware"}
