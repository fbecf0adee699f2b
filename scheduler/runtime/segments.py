"""Cuts a pass where the accelerator stops for the host."""

from dataclasses import replace
from itertools import pairwise

from hasi.model.graph import INPUT
from scheduler.hardware import BURST_BEATS
from scheduler.program import format
from scheduler.program.image import Bytes, Program, to_beats, to_image
from scheduler.program.plan import Plan


def split(program: Program, plan: Plan) -> list[Program]:
    """Returns one Program for each unbroken run of a pass's layers.

    All start with the same activations section.

    Cycles do not depend on that section. Values need the last run's, with the host's results in it.
    """
    if not plan.host:
        return [program]
    first = len(plan.layers) - len(program.layers)
    edges = sorted({first, len(plan.layers), *(step.after for step in plan.host if step.after > first)})
    read_by_host, segments = {name for step in plan.host for name in step.layer.inputs}, []
    for start, end in pairwise(edges):
        labels = program.layers[start - first : end - first]
        written = [INPUT] * (start == 0) + [step.layer.name for step in plan.host if step.after == start]
        segments.append(
            replace(
                program,
                control=_entering_at(program, plan.layers[start].instruction),
                layers=labels,
                host_writes=tuple(name for name in written if name in plan.tensors),
                host_reads=tuple(label.output for label in labels if label.output in read_by_host),
            )
        )
    return segments


def _entering_at(program: Program, instruction: int) -> Bytes:
    control, hardware = program.control.copy(), program.hardware
    burst = control[: BURST_BEATS * hardware.beat_bytes]
    beats = to_beats(burst, hardware)
    beats.reshape(-1)[: format.INSTRUCTION_BYTES].view(format.HEADER)["entry"] = instruction
    burst[:] = to_image(beats, hardware)
    return control
