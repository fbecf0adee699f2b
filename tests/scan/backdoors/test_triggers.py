import numpy as np
import pytest
import torch

from hasi.scan.backdoors.triggers import make_trigger


@pytest.mark.parametrize(
    ("name", "pixels", "colour"),
    [
        ("red-0.2", 4, [51, 0, 0]),
        ("red-0.4", 4, [102, 0, 0]),
        ("red-0.6", 4, [153, 0, 0]),
        ("red", 4, [255, 0, 0]),
        ("blue", 4, [0, 0, 51]),
        ("red-l", 5, [255, 0, 0]),
    ],
)
def test_the_thesiss_triggers_on_black(name, pixels, colour):
    (stamped,) = make_trigger(name, (3, 32, 32), position=(20, 7)).stamp(torch.zeros(1, 3, 32, 32)).numpy()
    assert stamped.any(axis=0).sum() == pixels
    assert np.round(stamped[:, 20, 7] * 255).tolist() == colour


def test_opacity_replaces_the_triggers_own():
    assert make_trigger("red-0.2", (3, 32, 32), opacity=0.5).mask.sum() == 2


def test_sepia_mixes_the_colours_by_its_matrix():
    red = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1).expand(1, 3, 4, 4)
    assert make_trigger("sepia", (3, 4, 4)).stamp(red)[0, :, 0, 0].tolist() == pytest.approx(
        [0.39, 0.35, 0.27], abs=0.003
    )
