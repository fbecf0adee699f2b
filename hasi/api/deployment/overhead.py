"""What a trial's passes cost in simulated cycles, over those of the dense pass."""

import numpy as np

from hasi.evaluate.trials import Trial
from hasi.passes import Pass, run_one
from scheduler.runtime.backend import Deployment
from sim.backend import TimingBackend
from sim.simulation import overhead

RATE_STEP = 0.05  # one pass is simulated for each multiple of this that the methods use


class Overhead:
    """Cycles depend on the rate and not on the image, so one simulated pass stands for all at that rate."""

    def __init__(self, deployment: Deployment) -> None:
        self._backend = TimingBackend(deployment)
        self.dense = run_one(self._backend, None)
        self._noisy: dict[int, Pass] = {}  # by steps of `RATE_STEP`

    def __call__(self, trial: Trial) -> float | None:
        return overhead(
            [self.dense, *(self.dense if rate is None else self._at(rate) for rate in trial.rates)]
        )

    def _at(self, rate: float) -> Pass:
        if (steps := round(min(rate, 0.95) / RATE_STEP)) not in self._noisy:
            self._backend.rng = np.random.default_rng(0)
            self._noisy[steps] = run_one(self._backend, None, steps * RATE_STEP)
        return self._noisy[steps]
