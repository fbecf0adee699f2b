import numpy as np
import pytest

from hasi.model import integer
from hasi.model.int8.kernels import FAST
from tests.networks import random_image, random_network, random_thresholds


@pytest.mark.parametrize("seed", range(60))
def test_the_compiled_loops_give_the_portable_output(seed, monkeypatch):
    model = random_network(seed)
    image, draws = random_image(model, seed), (None, random_thresholds(model, seed))
    expected = [integer.execute(model, image, thresholds) for thresholds in draws]
    monkeypatch.setattr(integer, "PART_WEIGHTS", 64)  # so that small layers are sparsified in parts too
    for thresholds, output in zip(draws, expected, strict=True):
        assert np.array_equal(integer.execute(model, image, thresholds, FAST), output)
