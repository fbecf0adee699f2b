import numpy as np
import pytest

from hasi.detect.stochastic import HasiDetector, NoiseSchedule, StoppingRule
from tests.scripted import ScriptedBackend

RULE = StoppingRule(first=(0.25, 1.75), later=(0.75, 1.25), final=1.0, max_passes=3)


@pytest.mark.parametrize(
    ("distances", "expected"),
    [
        ([0.125], (False, 0.125, 1)),
        ([1.875], (True, 1.875, 1)),
        ([0.5, 0.5], (False, 0.5, 2)),
        ([1.0, 2.0], (True, 1.5, 2)),
        ([1.0, 1.0, 1.75], (True, 1.25, 3)),
        ([1.0, 1.0, 1.0], (False, 1.0, 3)),
    ],
)
def test_passes_stop_once_the_mean_leaves_its_pair_of_thresholds(distances, expected):
    assert RULE.decide(distances) == expected


class Scripted(ScriptedBackend):
    def __init__(self, *passes):
        self.passes, self.rates = iter(passes), []

    def logits(self, pixels, rate=None):
        self.rates.append(rate)
        return np.log(next(self.passes))


def test_the_dense_margin_sets_the_noise_and_the_dense_pass_the_label():
    backend = Scripted([0.1, 0.8, 0.1], [0.6, 0.3, 0.1], [0.9, 0.05, 0.05])
    found = HasiDetector(NoiseSchedule(0.2, 0.6, np.log(8)), RULE).detect(backend, None)
    assert backend.rates == [None, *[pytest.approx(0.6 - 0.4 / np.e)] * 2]
    assert (found.prediction, found.verdict, found.noisy_passes) == (1, "adversarial", 2)
    assert found.score == pytest.approx((1.0 + 1.6) / 2)
