import pytest
import torch

from hasi.scan.abs import ssim
from hasi.scan.families import Filters, Overlays, Patches
from hasi.scan.places import windows

TARGETS = torch.arange(3)


@pytest.fixture
def pictures():
    return 0.3 + 0.4 * torch.rand(16, 3, 12, 10, generator=torch.Generator().manual_seed(0))


def pull_towards(triggers, pictures, wanted):
    descend = triggers.descent()
    for step in range(40):
        descend(pictures, triggers.stamp(pictures) - wanted, 1 - step / 40)


def test_patches_spend_their_budget_and_prefer_cheap_pixels(pictures):
    price = torch.ones(1, 12, 10)
    price[:, :6] = 0.2
    patches = Patches.blank(TARGETS, pictures, 0.05, price)
    patches.budget = torch.tensor([0.5, 2.0, 6.0])
    pull_towards(patches, pictures, 1.0)
    torch.testing.assert_close((patches.mask * price).sum((1, 2, 3)), patches.budget, rtol=0.01, atol=0)
    assert patches.mask[:, :, 6:].sum() < 0.01 * patches.mask.sum()
    assert 0 <= patches.mask.min() <= patches.mask.max() <= 1


@pytest.mark.parametrize("family", [Overlays, Filters])
def test_whole_image_sizes_are_pixel_levels(family, pictures):
    triggers = family.blank(TARGETS, pictures)
    triggers.budget = torch.tensor([2.0, 5.0, 20.0])
    pull_towards(triggers, pictures, 1.0)
    levels = (triggers.stamp(pictures) - pictures).square().mean((1, 2, 3, 4)).sqrt() * 255
    torch.testing.assert_close(levels, triggers.budget, rtol=0.02, atol=0)


def test_ssim_is_one_for_the_same_picture_and_negative_for_its_negative(pictures):
    same, negative = ssim(pictures, torch.stack([pictures, 1 - pictures]))
    assert same == pytest.approx(1, abs=1e-4)
    assert negative < -0.8


def test_a_patch_never_leaves_its_window(pictures):
    window = windows(pictures, 2)[:3]
    patches = Patches.blank(TARGETS, pictures, 0.1, window)
    pull_towards(patches, pictures, 1.0)
    assert not patches.mask[window == 0].any()
    torch.testing.assert_close(patches.pixels(pictures), patches.budget, rtol=0.01, atol=0)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_windows_cover_the_picture(pictures, count):
    assert windows(pictures, count).amax(0).all()
