import numpy as np
import onnxruntime
import pytest

from hasi.model import ops
from hasi.model.floating import FloatExecutor
from hasi.model.from_onnx.importer import load_onnx
from hasi.model.onnx_export import save_onnx
from tests import toy_signs
from tests.scan.graphs import inputs, residual


@pytest.mark.parametrize(("convolutions", "first_layer"), [("filters", "conv1"), ("keep", "fc3")])
def test_the_written_model_is_smaller_and_still_accurate(hasi, tmp_path, convolutions, first_layer):
    options = "--min-accuracy", 0.95, "--convolutions", convolutions, "-o", tmp_path / "small.onnx"
    result = hasi("abstract", *toy_signs.write(tmp_path, "none"), *options, "--json", "-").json
    assert result["layers"][0]["name"] == first_layer
    assert result["parameters"] < result["original_parameters"] / 2
    assert result["accuracy"] >= 0.95
    images, labels = toy_signs.arrays(200, 2)
    session = onnxruntime.InferenceSession(tmp_path / "small.onnx")
    (logits,) = session.run(None, {"input": images.transpose(0, 3, 1, 2) / np.float32(255)})
    expected = 0.75 * result["accuracy"] + 0.25 * result["held_out_accuracy"]
    assert (logits.argmax(1) == labels).mean() == pytest.approx(expected)


def test_the_dense_route_merges_single_positions(hasi, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = residual()
    pixels = (inputs(graph, 80) * 255).byte()
    save_onnx(graph, tmp_path / "model.onnx")
    labels = FloatExecutor(graph)(pixels / 255).argmax(1)
    np.savez("data.npz", images=pixels.permute(0, 2, 3, 1), labels=labels)
    options = "--min-accuracy", 0.9, "--convolutions", "dense", "-o", "small.onnx", "--json", "-"
    stem = hasi("abstract", "model.onnx", "--images", "data.npz", *options).json["layers"][0]
    assert stem["after"] < stem["before"] == 5 * 8 * 8
    assert not any(isinstance(node.op, ops.Conv) for node in load_onnx(tmp_path / "small.onnx").nodes)


def test_it_names_the_flags_that_the_new_model_needs(hasi, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    command = "abstract", *toy_signs.write(tmp_path, "none"), "--min-accuracy", 0.01, "-o", "small.onnx"
    outcome = hasi(*command, "--convolutions", "keep", "--mean=-0.01,0,0", "--bgr", "--crop", 32)
    assert "small.onnx, which needs --mean -0.01,0,0 --bgr --crop 32" in outcome.out
    assert "needs" not in hasi(*command, "--convolutions", "keep").out


def test_an_accuracy_out_of_reach_writes_nothing(hasi, tmp_path):
    options = "--min-accuracy", 0.9, "--scale", 65535, "-o", tmp_path / "small.onnx"
    outcome = hasi("abstract", *toy_signs.write(tmp_path, "none"), *options)
    assert (outcome.code, (tmp_path / "small.onnx").exists()) == (2, False)
    assert "before any merging" in outcome.err
