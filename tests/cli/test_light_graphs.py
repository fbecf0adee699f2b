"""The onnx package's nine networks run with no profile, and their int8 logits follow the float ones."""

import numpy as np
import pytest
import torch

from hasi.model.floating import FloatExecutor
from hasi.model.from_onnx.importer import load_onnx
from hasi.model.graph import INPUT
from hasi.model.int8.host import dequantise_output, quantise_input
from hasi.model.integer import execute
from hasi.model.quantise.lowering import quantise
from hasi.model.quantise.ranges import measure_ranges
from hasi.model.simplify import logits_of
from tests.light_graphs import NAMES, photos, seeded, shipped

WITH_LRN = ("bvlc_alexnet", "inception_v1", "zfnet512")


@pytest.mark.parametrize("name", NAMES)
def test_inspect_and_simulate_agree_on_the_work_and_on_the_host(hasi, name):
    listed = hasi("inspect", shipped(name), "--json", "-").json
    simulated = hasi("simulate", shipped(name), "--sparsity", "dense", "--json", "-").json
    on_host = [each for each in listed["layers"] if each["placement"] == "host" and each["op"] != "softmax"]
    assert [each["op"] for each in on_host] == ["local_response_norm"] * 2 * (name in WITH_LRN)
    assert [each["name"] for each in simulated["host_ops"]] == [each["name"] for each in on_host]
    layers = simulated["passes"][0]["layers"]
    assert sum(each["macs"] for each in layers) == pytest.approx(listed["macs"], rel=0.005)  # lone BatchNorms


@pytest.mark.parametrize("name", ["densenet121", "inception_v1", "inception_v2", "shufflenet", "squeezenet"])
def test_int8_logits_track_float_with_random_weights(name, tmp_path):
    graph, image = load_onnx(seeded(name, tmp_path)), photos(1)[0]
    model, tensor = quantise(graph, measure_ranges(graph, [image])), logits_of(graph)
    expected = (
        FloatExecutor(graph).run({INPUT: torch.from_numpy(image)[None]}, [tensor])[tensor].numpy().ravel()
    )
    logits = dequantise_output(model, execute(model, quantise_input(model, image)))
    assert np.linalg.norm(logits - expected) < 0.03 * np.linalg.norm(expected - expected.mean())
