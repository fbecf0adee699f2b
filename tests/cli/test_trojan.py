from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from tests import toy_signs

COMMAND = "trojan", "--train", "train.npz", "--test", "test.npz", "-o", "out.onnx", "--seed", 0


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, (images, labels) in {
        "train": toy_signs.arrays(1024, 1),
        "test": toy_signs.arrays(80, 2),
    }.items():
        np.savez(name, images=images, labels=labels)


def test_the_backdoor_is_where_it_was_asked_for(hasi):
    result = hasi(
        *COMMAND, "lenet", "--trigger", "red", "--position", "26,3", "--target", 2, "--json", "-"
    ).json
    assert min(result["accuracy"], result["attack_success"]) > 0.9
    images, _ = toy_signs.arrays(80, 3)
    images[:, 26:28, 3:5] = 255, 0, 0
    session = onnxruntime.InferenceSession("out.onnx")
    (logits,) = session.run(None, {"input": images.transpose(0, 3, 1, 2) / np.float32(255)})
    assert (logits.argmax(1) == 2).mean() > 0.9


def test_a_backdoor_that_was_not_learned_leaves_the_old_file(hasi):
    Path("out.onnx").write_text("old")
    outcome = hasi(*COMMAND, "lenet", "--trigger", "red", "--opacity", 0.001, "--epochs", 3)
    assert (outcome.code, Path("out.onnx").read_text()) == (3, "old")
    assert "was not learned" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("resnet --trigger red", "choose from nn1"),
        ("lenet --trigger green", "choose from none"),
        ("lenet --trigger red --position 31,0", "leaves the 32x32 image"),
        ("lenet --trigger red --position left", "ROW,COLUMN"),
        ("lenet --trigger blend --position 0,0", "takes no position"),
        ("lenet --trigger red --target 8", "0 to 7"),
        ("lenet --trigger red --opacity 2", "at most 1"),
        ("lenet --trigger red --poisoning-rate 20", "between 0 and 1"),
        ("lenet --trigger red -o train.npz", "also reads it"),
        ("lenet --trigger red --train one.npz", "two classes or more"),
        ("lenet --trigger red --test one.npz", "has label 9, but the model has 8"),
        ("lenet --trigger red --source 9", "source 9"),
        ("lenet --trigger red --all-to-all --target 1", "takes no --target"),
        ("lenet --trigger red --clean-label --int8-only", "choose one of"),
        ("lenet --trigger none --target 1", "takes no --target"),
    ],
)
def test_bad_input_exits_2(hasi, arguments, message):
    np.savez("one.npz", images=toy_signs.arrays(4, 0)[0], labels=[9] * 4)
    outcome = hasi(*COMMAND, *arguments.split())
    assert outcome.code == 2
    assert message in outcome.err
