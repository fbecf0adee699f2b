"""A model's outputs and inputs are read as what they are, and nothing about them is ignored unseen."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from hasi.model import ops
from hasi.model.floating import FloatExecutor
from hasi.model.onnx_export import save_onnx, to_onnx
from tests.float_graphs import RELU, chain, conv, linear
from tests.patterns import SHAPE, arrays, followed_by, graph, with_outputs

pytestmark = pytest.mark.usefixtures("pattern_files")

SIGMOID, SOFTMAX = ops.Activation("sigmoid"), ops.Softmax()
CALIBRATE = ("calibrate", "net.onnx", "--images", "images.npz", "-o", "net.json", "--seed", 0)
SIMULATE = ("simulate", "net.onnx", "--hardware", "tiny", "--json", "-")
RNG = np.random.default_rng(0)
MAP = chain(SHAPE, a=conv(RNG, 4, 3), relu=RELU, b=conv(RNG, 4, 4), c=conv(RNG, 3, 4))


def reshaped(source, *shape):
    """Its ONNX form, with the output in that shape."""
    model = to_onnx(source)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([-1, *shape]), "shape"))
    model.graph.node.append(onnx.helper.make_node("Reshape", [source.output, "shape"], ["y"]))
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, ["batch", *shape]))
    return model


@pytest.mark.parametrize(
    "model",
    [
        to_onnx(MAP),
        to_onnx(followed_by(MAP, softmax=SOFTMAX)),
        to_onnx(followed_by(MAP, sigmoid=SIGMOID, flat=ops.Flatten())),
        reshaped(MAP, 3, 64),
        reshaped(graph(), 3, 4),
        reshaped(graph(), 3, 2, 2),
        to_onnx(with_outputs(np.eye(12)[:1])),
    ],
    ids=["map", "softmax", "flattened", "rank 3", "table", "grid", "one number"],
)
def test_what_is_not_a_list_of_classes_gets_timing_but_no_label_or_verdict(hasi, model):
    onnx.save(model, "net.onnx")
    found = hasi(*SIMULATE).json
    assert (found["prediction"], found["verdict"]) == (None, None)
    assert found["total_cycles"] > 0
    assert hasi(*CALIBRATE, "--json", "-").json["detectors"] == {}
    assert hasi("compile", "net.onnx", "--profile", "net.json", "-o", "bundle").code == 0
    for command in (
        (*CALIBRATE, "--method", "hasi+"),
        ("detect", "net.onnx", "images.npz", "--profile", "net.json"),
        ("detect", "bundle", "images.npz"),
        ("scan", "net.onnx", "--images", "images.npz"),
    ):
        outcome = hasi(*command)
        assert (outcome.code, "is not a classifier" in outcome.err) == (2, True)


def test_one_sigmoid_is_two_classes(hasi):
    odd = np.arange(12) % 2
    save_onnx(followed_by(with_outputs([odd - 0.5]), sigmoid=SIGMOID), "net.onnx")
    images, labels = arrays()
    np.savez("images.npz", images=images, labels=odd[labels])
    assert hasi(*CALIBRATE, "--json", "-").json["accuracy"] == 1
    hasi("compile", "net.onnx", "--profile", "net.json", "--hardware", "tiny", "-o", "out")
    for source in (("net.onnx", "--profile", "net.json"), ("out",)):
        found = hasi("detect", *source, "images.npz", "--json", "-").json["images"]
        assert [each["prediction"] for each in found] == odd[labels].tolist()
    attack = (
        "--images",
        "images.npz",
        "--profile",
        "net.json",
        "--attack",
        "cw-l2",
        "--count",
        2,
        "-o",
        "made",
    )
    attempts = hasi("attack", "net.onnx", *attack, "--json", "-").json["attempts"]
    assert all(each["example"] and each["target"] == 1 - each["prediction"] for each in attempts)


HALF = with_outputs(np.eye(12) / 2)  # which is less sure of itself


@pytest.mark.parametrize(
    ("source", "full"),
    [
        (followed_by(HALF, softmax=SOFTMAX), 1),
        (followed_by(HALF, sigmoid=SIGMOID), 1),
        (followed_by(with_outputs(np.eye(12)[:1] / 4), sigmoid=SIGMOID), 1),
        (followed_by(HALF, softmax=SOFTMAX, clip=ops.Activation("clip", (1e-7, 1.0))), 1),
        (followed_by(HALF, softmax=SOFTMAX, order=ops.SelectChannels(tuple(range(12))[::-1])), 1),
        (
            followed_by(HALF, softmax=SOFTMAX, percent=ops.Affine(np.full(12, 100, "f"), np.zeros(12, "f"))),
            100,
        ),
    ],
    ids=["softmax", "sigmoids", "one sigmoid", "clipped", "reordered", "percent"],
)
def test_the_confidence_is_the_models_own_probability(hasi, source, full):
    save_onnx(source, "net.onnx")
    pixels = arrays(1)[0]
    Image.fromarray(pixels[0]).save("first.png")
    own = FloatExecutor(source)(torch.tensor(pixels).permute(0, 3, 1, 2) / 255).max() / full
    found = hasi(*SIMULATE, "--sparsity", "dense", "--image", "first.png").json["prediction"]
    assert found["confidence"] == pytest.approx(float(own), abs=0.03)


@pytest.mark.parametrize("shape", [(1, 192, 1), (1, 1, 192), (1, 3, 64), (3, 64, 1)])
def test_a_picture_is_never_stretched_into_a_flattened_input(hasi, shape):
    layers = {"a": linear(RNG, 8, 192), "b": linear(RNG, 8, 8), "c": linear(RNG, 12, 8)}
    save_onnx(chain(shape, flat=ops.Flatten(), **layers), "net.onnx")
    outcome = hasi(*CALIBRATE)
    assert (outcome.code, "flattened picture" in outcome.err) == (2, True)
    assert hasi(*SIMULATE, "--sparsity", "dense").json["image"] == "random pixels"


def test_a_fixed_batch_size_is_reported(hasi):
    model = to_onnx(graph())
    for tensor in (model.graph.input[0], model.graph.output[0]):
        tensor.type.tensor_type.shape.dim[0].dim_value = 8
    onnx.save(model, "net.onnx")
    assert "batch of 8" in hasi(*SIMULATE, "--sparsity", "dense").json["notes"]["batch"]
    assert "batch of 8" in hasi("inspect", "net.onnx").out


def test_a_design_that_pushes_a_layer_to_the_host_has_no_latency_or_overhead(hasi):
    Path("small.toml").write_text('base = "tiny"\ninput_buffer_bytes = 512')
    hasi(*CALIBRATE)
    command = ("simulate", "net.onnx", "--profile", "net.json", "--hardware", "small.toml")
    found = hasi(*command, "--json", "-", "--report", "run.html").json
    assert [each["name"] for each in found["host_ops"]] == ["fc"]
    assert (found["overhead"], found["passes"][0]["latency_ms"]) == (None, None)
    assert "Overhead" not in hasi(*command).out + Path("run.html").read_text()
    np.savez("made.npz", images=arrays(seed=4)[0])
    result = hasi(
        "evaluate",
        *command[1:],
        "--benign",
        "images.npz",
        "--adversarial",
        "made.npz",
        "--json",
        "-",
        "--report",
        "run.html",
    )
    assert result.json["methods"]["hasi+"]["mean_overhead"] is None
