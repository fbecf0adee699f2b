import numpy as np
import pytest
from scipy.ndimage import median_filter

from hasi.detect.filters import fewer_bits, median, non_local_means
from hasi.detect.margin import MarginDetector
from hasi.detect.squeeze import SqueezeDetector
from tests.scripted import ScriptedBackend

PIXELS = np.random.default_rng(0).integers(0, 256, (14, 17, 3), np.uint8)


def test_the_median_is_scipys():
    assert np.array_equal(median(PIXELS), median_filter(PIXELS, (2, 2, 1)))


def test_five_bits_keep_black_and_white():
    levels = np.unique(fewer_bits(np.arange(256, dtype=np.uint8)))
    assert (len(levels), levels[0], levels[-1]) == (32, 0, 255)


@pytest.mark.parametrize("colour", [(200,), (200, 90, 20)])
def test_non_local_means_removes_faint_noise_and_keeps_an_edge(colour):
    clean = np.full((20, 20, len(colour)), 60)
    clean[:, 10:] = colour
    noisy = clean + np.random.default_rng(0).integers(-4, 5, clean.shape)
    assert abs(non_local_means(noisy.astype(np.uint8)) - clean).mean() < abs(noisy - clean).mean() / 3


class Scripted(ScriptedBackend):
    def __init__(self, *probabilities):
        self.probabilities = iter(probabilities)

    def logits(self, pixels, rate):
        first = next(self.probabilities)
        return np.log([first, 1 - first])


def test_squeezing_scores_the_largest_of_three_distances():
    found = SqueezeDetector(0.9).detect(Scripted(0.9, 0.8, 0.4, 0.7), PIXELS)
    assert (found.score, found.verdict, found.noisy_passes) == (pytest.approx(1), "adversarial", 3)


@pytest.mark.parametrize(("probability", "flagged"), [(0.5, True), (0.6, True), (0.9, False), (0.999, True)])
def test_the_margin_is_judged_on_both_sides(probability, flagged):
    assert MarginDetector(1, 5).detect(Scripted(probability), PIXELS).adversarial == flagged
