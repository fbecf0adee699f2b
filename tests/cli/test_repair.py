import hashlib

import numpy as np
import pytest
import torch

from hasi.api import repair as api
from hasi.api.models import load_model
from hasi.model.trainable import TorchModel
from hasi.scan.backdoors.training import attack_success
from tests import toy_signs
from tests.toy_signs import fewer_places  # noqa: F401

pytestmark = pytest.mark.usefixtures("fewer_places")


def repair(hasi, folder, trigger, *options, **kind):
    return hasi(
        "repair",
        *toy_signs.write(folder, trigger, **kind),
        "-o",
        folder / "new.onnx",
        "--json",
        "-",
        *options,
    )


@pytest.mark.parametrize("kind", [{}, {"int8_only": True}], ids=["plain", "int8 only"])
def test_the_planted_trigger_stops_working_and_the_rescan_is_of_the_written_file(hasi, tmp_path, kind):
    outcome, file = repair(hasi, tmp_path, "red", **kind), tmp_path / "new.onnx"
    result = outcome.json
    assert (outcome.code, result["outcome"], result["before"]["verdict"]) == (0, "repaired", "trojaned")
    assert result["after"]["model_sha256"] == hashlib.sha256(file.read_bytes()).hexdigest()
    assert result["accuracy"] > 0.95
    images, labels = map(torch.from_numpy, toy_signs.arrays(200, 7))
    test, backdoor = (images.permute(0, 3, 1, 2) / 255, labels), toy_signs.trained("red", **kind).backdoor
    assert max(attack_success(load_model(file).graph, *test, backdoor, int8) for int8 in (False, True)) < 0.05


def test_a_repair_that_leaves_the_backdoor_exits_1(hasi, tmp_path, monkeypatch):
    monkeypatch.setattr(api, "MAX_ATTEMPTS", 1)
    for step in ("prune", "unlearn"):
        monkeypatch.setattr(api, step, lambda *_: 0)
    outcome = repair(hasi, tmp_path, "red")
    assert (outcome.code, outcome.json["outcome"], outcome.json["attempts"]) == (1, "trojaned", 1)


def test_a_clean_rescan_at_the_cost_of_accuracy_is_no_success(hasi, tmp_path, monkeypatch):
    def forget_a_class(job, model, suspects):
        other = TorchModel(toy_signs.graph("none"), load_model(toy_signs.graph("none")).preprocessing)
        model.load_state_dict(other.state_dict())
        model.weights[-1].data[0] -= 100

    monkeypatch.setattr(api, "unlearn", forget_a_class)
    monkeypatch.setattr(api, "MAX_ATTEMPTS", 1)
    outcome = repair(hasi, tmp_path, "red")
    assert (outcome.code, outcome.json["outcome"]) == (3, "inconclusive")
    assert "accuracy fell" in outcome.json["doubts"][-1]


def test_a_model_that_is_fed_wrongly_is_not_trained_or_written(hasi, tmp_path):
    outcome = repair(hasi, tmp_path, "red", "--scale", 65535)
    assert (outcome.code, outcome.json["attempts"], (tmp_path / "new.onnx").exists()) == (3, 0, False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--images", "bare.npz"], "no labels"),
        (["--max-accuracy-loss", "3"], "from 0 to 1"),
        (["-o", "model.onnx"], "also reads it"),
    ],
)
def test_bad_input_exits_2(hasi, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    np.savez("bare.npz", images=toy_signs.arrays(30, 0)[0])
    outcome = repair(hasi, tmp_path, "red", *options)
    assert outcome.code == 2
    assert message in outcome.err
