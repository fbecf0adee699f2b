from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from hasi.api.models import load_model
from hasi.data.images import SAMPLE_PHOTO, read_image
from hasi.model.floating import FloatExecutor
from hasi.model.onnx_export import save_onnx
from tests.float_graphs import classifier, on_a_pedestal, pictures

CALIBRATE = ("calibrate", "net.onnx", "--images", "benign.npz", "-o", "net.json", "--seed", 0)


def disguised_as(target, model, pixels):
    network, image = FloatExecutor(model.graph), pixels.astype(np.float32)
    for _ in range(8):
        batch = torch.from_numpy(model.preprocessing.normalise(image[None])).requires_grad_()
        logits = network(batch)[0]
        (logits[target] - logits[torch.arange(1000) != target].logsumexp(0)).backward()
        image = (image + batch.grad[0].permute(1, 2, 0).sign().numpy()).clip(0, 255)
    return image.astype(np.uint8)


def test_an_attacked_photo_is_a_finding_and_the_original_is_not(hasi, tmp_path):
    model, soup_bowl = load_model("resnet18"), 809
    attacked = disguised_as(soup_bowl, model, model.preprocessing.fit(read_image(SAMPLE_PHOTO)))
    Image.fromarray(attacked).save(tmp_path / "attacked.png")
    assert hasi("detect", "resnet18", SAMPLE_PHOTO, "--seed", 0).code == 0
    outcome = hasi("detect", "resnet18", SAMPLE_PHOTO, tmp_path, "--seed", 0, "--json", "-")
    assert outcome.code == 1
    found = [(image["prediction"], image["verdict"]) for image in outcome.json["images"]]
    assert found == [(967, "benign"), (soup_bowl, "adversarial")]


@pytest.mark.parametrize("method", ["hasi+", "hasi+lite", "hasi"])
def test_an_own_model_is_calibrated_and_both_backends_agree(hasi, own_model, method):
    assert hasi(*CALIBRATE, "--method", method, "--mean", 0.01, "--fpr", 0.2).code == 0
    detect = ("detect", "net.onnx", "benign.npz", "--profile", "net.json", "--hardware", "tiny", "--seed", 3)
    detect += ("--method", method)
    software, sim = (
        hasi(*detect, "--json", "-", "--backend", name).json["images"] for name in ("software", "sim")
    )
    assert software == sim
    assert 1 <= sum(image["verdict"] == "adversarial" for image in software) <= 16
    assert hasi(*detect, "--json", "-", "--mean", 0.01).json["images"] == software


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("other.onnx", "made for other weights"),
        ("net.onnx --bgr", "--bgr conflicts"),
        ("net.onnx --method guess", "method 'guess'"),
        ("net.onnx --method squeeze", "it has hasi+, hasi+lite"),
        ("net.onnx --backend abacus", "unknown backend"),
    ],
)
def test_detect_refuses(hasi, own_model, arguments, cause):
    hasi(*CALIBRATE, "--method", "hasi+")
    outcome = hasi("detect", *arguments.split(), "benign.npz", "--profile", "net.json")
    assert (outcome.code, outcome.out) == (2, "")
    assert cause in outcome.err


def test_an_unreadable_image_leaves_the_others_their_verdicts(hasi, own_model):
    hasi(*CALIBRATE, "--method", "hasi+")
    for name, pixels in zip("ac", pictures(2), strict=True):
        Image.fromarray(pixels).save(f"{name}.png")
    Path("b.png").write_bytes(Path("a.png").read_bytes()[:60])
    detect = ("detect", "net.onnx", "--profile", "net.json", "--seed", 0, "--json", "-")
    outcome = hasi(*detect, "a.png", "b.png", "c.png")
    assert outcome.json["images"] == hasi(*detect, "a.png", "c.png").json["images"]
    assert (outcome.code, [each["file"] for each in outcome.json["unreadable"]]) == (2, ["b.png"])
    assert "no verdict for 1 of 3 images\ncannot read the image b.png" in outcome.err
    alone = hasi(*detect, "b.png")
    assert (alone.code, alone.out) == (2, "")


@pytest.mark.parametrize("spoilt", [False, True])
def test_calibration_says_how_often_int8_keeps_the_float_label(hasi, own_model, spoilt):
    graph = classifier()
    if spoilt:
        save_onnx(graph := on_a_pedestal(graph, "inner"), "net.onnx")
    options = ("--method", "margin", "--json", "-")
    assert hasi(*CALIBRATE, *options).code == 3 * spoilt
    options += ("--min-agreement", 0)
    outcome = hasi(*CALIBRATE, *options)
    verdicts = hasi("detect", "net.onnx", "benign.npz", "--profile", "net.json", *options)
    floats = FloatExecutor(graph)(torch.from_numpy(pictures(40) / np.float32(255)).permute(0, 3, 1, 2))
    same = np.equal([image["prediction"] for image in verdicts.json["images"]], floats.argmax(1).tolist())
    assert outcome.json["int8_agreement"] == same.mean()
    assert (same.mean() < 0.9) == spoilt


@pytest.mark.parametrize(("fpr", "cause"), [(0.01, "at least 99 different images, not 40"), (5, "below 1")])
def test_a_refused_calibration_keeps_the_old_profile(hasi, own_model, tmp_path, fpr, cause):
    (tmp_path / "net.json").write_text("old")
    outcome = hasi(*CALIBRATE, "--fpr", fpr)
    assert (outcome.code, (tmp_path / "net.json").read_text()) == (2, "old")
    assert cause in outcome.err


def test_copies_of_a_calibration_image_count_once(hasi, own_model):
    def calibrated(images):
        np.savez("copies.npz", images=images)
        return hasi("calibrate", "net.onnx", "--images", "copies.npz", "-o", "copies.json", "--seed", 0)

    assert calibrated(pictures(20)).code == 0
    expected = Path("copies.json").read_text()
    assert "20 different ones of 60" in calibrated(pictures(20).repeat(3, axis=0)).out
    assert Path("copies.json").read_text() == expected
    refused = calibrated(pictures(2).repeat(20, axis=0))
    assert (refused.code, "at least 19 different images, not 2" in refused.err) == (2, True)
