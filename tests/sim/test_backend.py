import numpy as np
import pytest

from hasi.api.deployment.profiles import deploy_uncalibrated
from hasi.api.models import load_model
from hasi.data.dataset import ImageSet, Sample
from hasi.passes import Request, run_one
from scheduler.hardware import PRESETS
from scheduler.software import SoftwareBackend
from sim.backend import SimBackend, TimingBackend
from tests.float_graphs import pictures, small_resnet

PICTURE = pictures(1)[0]


@pytest.fixture(scope="module")
def deployment():
    images = ImageSet("one", (Sample("one", None, PICTURE),))
    return deploy_uncalibrated(load_model(small_resnet()), PRESETS["tiny"], images)[0]


def three_passes(backend):
    return np.array(
        [one.logits for one in backend.run([Request(PICTURE, rate) for rate in (None, 0.5, 0.5)])]
    )


@pytest.mark.parametrize("options", [{}, {"grouping": False}, {"host_masks": True}])
def test_the_simulator_and_software_agree_for_one_seed(deployment, options):
    simulated = three_passes(SimBackend(deployment, 7, **options))
    assert np.array_equal(simulated, three_passes(SoftwareBackend(deployment, 7)))
    assert len(np.unique(simulated, axis=0)) == 3


def test_noise_differs_without_a_seed(deployment):
    first, second = (three_passes(SoftwareBackend(deployment)) for _ in range(2))
    assert (first == second).all(axis=1).tolist() == [True, False, False]


def test_a_pass_holds_its_draw_so_that_any_backend_can_run_it_again(deployment):
    first = run_one(SimBackend(deployment), PICTURE, 0.5)
    software, timing = (kind(deployment).run([first.request])[0] for kind in (SoftwareBackend, TimingBackend))
    assert np.array_equal(software.outputs, first.outputs)
    assert (timing.cycles, timing.layers) == (first.cycles, first.layers)
    assert (software.cycles, timing.outputs) == (None, None)
