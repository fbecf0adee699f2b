import numpy as np
import pytest
import torch

from hasi.scan.families import Filters, Overlays, Patches, Warps
from hasi.scan.trigger import Trigger, at_eight_bits

PICTURES = at_eight_bits(torch.rand(6, 3, 12, 10, generator=torch.Generator().manual_seed(0)))
TARGETS = torch.arange(2)


@pytest.mark.parametrize(
    "triggers",
    [
        Patches.blank(TARGETS, PICTURES, 0.1),
        Overlays.blank(TARGETS, PICTURES),
        Filters.blank(TARGETS, PICTURES),
        Warps.drawn(2, PICTURES, 1.0, 0),
    ],
    ids=lambda triggers: triggers.family,
)
def test_a_saved_trigger_stamps_as_the_search_did(triggers, tmp_path):
    triggers.descent()(PICTURES, torch.stack([PICTURES.flip(0), PICTURES]) - 0.5, 1.0)
    (tmp_path / "trigger.npz").write_bytes(triggers.first(PICTURES).to_npz())
    images = (PICTURES * 255).round().byte().permute(0, 2, 3, 1).numpy()
    stamped = Trigger.load(tmp_path / "trigger.npz").apply(images)
    np.testing.assert_allclose(stamped, triggers.stamp(PICTURES)[0].permute(0, 2, 3, 1) * 255, atol=0.51)
    assert np.abs(stamped - images.astype(int)).mean() > 1


def test_a_flow_is_in_pixels_right_and_then_down():
    flow = np.ones((2, 12, 10), np.float32) * np.float32([2, 1])[:, None, None]
    torch.testing.assert_close(Trigger(flow=flow).stamp(PICTURES)[..., :-1, :-2], PICTURES[..., 1:, 2:])


def test_scaling_leaves_the_pattern_and_stops_at_opaque():
    trigger = Trigger(mask=np.float32([[0.2, 0.6]]), pattern=np.full((1, 1, 2), 0.5, np.float32)).scaled(2)
    assert trigger.stamp(torch.zeros(1, 1, 1, 2)).flatten().tolist() == pytest.approx([0.2, 0.5], abs=0.003)
