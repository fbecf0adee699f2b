import numpy as np
import pytest

from hasi.model.integer import execute
from hasi.passes import Noise
from scheduler import software
from scheduler.runtime.backend import Deployment
from tests.networks import random_image, random_network, random_thresholds


@pytest.mark.parametrize("seed", range(60))
def test_the_compiled_loops_give_the_reference_output(seed, monkeypatch):
    monkeypatch.setattr(software, "PART_WEIGHTS", 64)  # so that small layers are thinned in parts too
    model = random_network(seed)
    backend, image = software.SoftwareBackend(Deployment(model, None, {}, None)), random_image(model, seed)
    thresholds = random_thresholds(model, seed)
    assert np.array_equal(backend.execute(image, None), execute(model, image))
    assert np.array_equal(backend.execute(image, Noise(thresholds, 0, 0)), execute(model, image, thresholds))
