import os
import subprocess
import sys
from itertools import product

import numpy as np
import pytest

from hasi.model.int8 import matmul as module


def check_products():
    rng = np.random.default_rng(0)
    for dtype, pixels, terms, filters in product((np.int8, np.uint8), (1, 3, 33), (1, 7, 2051), (1, 18)):
        limits = np.iinfo(dtype)
        activations = rng.integers(limits.min, limits.max + 1, (pixels, terms), dtype)
        weights = rng.integers(-127, 128, (terms, filters), np.int8).T
        activations[0], weights[0] = limits.max, 127  # the sum that saturates 16 bits and outgrows float32
        assert np.array_equal(module.matmul(activations, weights), activations.astype(int) @ weights.T)


@pytest.mark.parametrize("kernel", ["chosen", "without VNNI"])
def test_products_are_exact(monkeypatch, kernel):
    if kernel == "without VNNI":
        monkeypatch.setattr(module, "has_exact_int8_kernel", lambda: False)
    check_products()


def test_products_are_exact_without_vnni():
    script = f"from {__name__} import check_products; check_products()"
    result = subprocess.run([sys.executable, "-c", script], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"})
    assert result.returncode == 0
