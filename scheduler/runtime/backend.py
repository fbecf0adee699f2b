"""The host's share of every backend, so that one seed gives the same noise on all of them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from hasi.data.preprocess import Preprocessing
from hasi.model.graph import INPUT
from hasi.model.int8.host import dequantise_output, quantise_input
from hasi.model.int8.layers import QuantisedModel, Thresholds
from hasi.model.integer import execute_layer
from hasi.model.scores import Scores
from hasi.passes import LayerRun, Noise, Pass, Request
from scheduler.hardware import Hardware
from scheduler.program.image import Bytes, Program
from scheduler.program.plan import Plan
from scheduler.runtime.grouping import Grouping
from scheduler.runtime.noise import draw_noise
from scheduler.runtime.online import Scheduler
from scheduler.runtime.segments import split
from scheduler.runtime.thresholds import Tables


@dataclass(frozen=True, eq=False)
class Deployment:
    """A model made ready for one design."""

    model: QuantisedModel
    preprocessing: Preprocessing
    tables: Tables
    hardware: Hardware
    scores: Scores | None = None  # what the outputs are, if the model is a classifier


class HostBackend(ABC):
    """A `hasi.passes.Backend`. Without a seed, its noise comes from the operating system's entropy."""

    def __init__(self, deployment: Deployment, seed: int | None = None) -> None:
        self.deployment = deployment
        self.rng = np.random.default_rng(seed)

    @abstractmethod
    def run(self, requests: Sequence[Request]) -> list[Pass]: ...

    def _prepare(self, request: Request) -> tuple[Request, NDArray[np.int8], Thresholds]:
        """Draws the noise and quantises the input. Returns the request with that draw in it."""
        model, pixels, noise = self.deployment.model, request.pixels, request.noise
        if noise is not None and not isinstance(noise, Noise):
            noise = draw_noise(self.deployment.tables, noise, self.deployment.hardware.rows, self.rng)
        shape = model.input.height, model.input.width, model.input.channels
        if pixels is None:
            image = np.zeros(shape, np.int8)
        elif (pixels.dtype, pixels.shape) == (np.int8, shape):
            image = pixels
        else:
            image = quantise_input(model, self.deployment.preprocessing(pixels))
        image = image.view(model.input.element.dtype)
        return Request(pixels, noise), image, noise.thresholds if noise else {}

    def _result(self, request: Request, output: NDArray) -> Pass:
        return Pass(request, dequantise_output(self.deployment.model, output), self.deployment.scores)


@dataclass(frozen=True, eq=False)
class ProgramRun:
    """What became of one Program."""

    program: Program
    activations: Bytes  # its activations section afterwards
    cycles: int
    layers: tuple[LayerRun, ...] = ()  # from the simulator

    @property
    def output(self) -> NDArray:
        return self.program.read(self.activations)


class ProgramBackend(HostBackend):
    """Runs each pass as Programs, with the host's layers between them. Only noise takes host masks."""

    computes_values = True

    def __init__(
        self,
        deployment: Deployment,
        plan: Plan,
        seed: int | None = None,
        *,
        grouping: Grouping = True,
        host_masks: bool = False,
    ) -> None:
        super().__init__(deployment, seed)
        self.plan, self._scheduler = plan, Scheduler(plan, deployment.tables)
        self._grouping, self._host_masks = grouping, host_masks

    @abstractmethod
    def run_program(self, program: Program) -> ProgramRun: ...

    def run(self, requests: Sequence[Request]) -> list[Pass]:
        return [self.trace(request)[0] for request in requests]

    def trace(self, request: Request) -> tuple[Pass, list[Program]]:
        """Runs one request. Also returns its Programs: one, and another after each pause for the host."""
        started = perf_counter()
        request, image, thresholds = self._prepare(request)
        on_chip = not (self._host_masks and request.noise)
        whole = self._scheduler.program(image, thresholds, grouping=self._grouping, on_chip=on_chip)
        schedule_s = perf_counter() - started

        held, activations = {INPUT: image}, whole.activations
        runs: list[ProgramRun] = []
        for segment in split(whole, self.plan):
            self._run_host_layers(runs, whole, activations, held, thresholds)
            runs.append(self.run_program(replace(segment, activations=activations)))
            activations = runs[-1].activations
        self._run_host_layers(runs, whole, activations, held, thresholds)

        result = Pass(request)
        if self.computes_values:
            result = self._result(
                request, held[whole.output] if whole.output in held else whole.read(activations)
            )
        timed = replace(
            result,
            cycles=sum(run.cycles for run in runs),
            layers=tuple(layer for run in runs for layer in run.layers),
            host_ops=(*self.plan.host_ops, *self.deployment.model.float_ops),
            spilled=self.plan.spilled,
            schedule_s=schedule_s,
            simulate_s=perf_counter() - started,
        )
        return timed, [run.program for run in runs]

    def _run_host_layers(
        self,
        done: list[ProgramRun],
        whole: Program,
        activations: Bytes,
        held: dict[str, NDArray],
        thresholds: Thresholds,
    ) -> None:
        """Runs those that follow `done`.

        Results go into `held`, and into `activations` if they are read there.
        """
        after = sum(len(run.program.layers) for run in done)
        for layer in (step.layer for step in self.plan.host if step.after == after and self.computes_values):
            inputs = [held[name] if name in held else whole.read(activations, name) for name in layer.inputs]
            held[layer.name] = execute_layer(layer, inputs, thresholds.get(layer.name))
            if layer.name in whole.tensors:
                whole.write(activations, layer.name, held[layer.name])
