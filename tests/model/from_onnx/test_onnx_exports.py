"""Files that real exporters wrote."""

import numpy as np
import pytest
import torch

from hasi.model.from_onnx.importer import load_onnx
from tests import light_graphs
from tests.model import torch_modules
from tests.model.onnx_sketch import outputs, run


@pytest.mark.parametrize("name", light_graphs.NAMES)
def test_the_onnx_packages_graphs_with_random_weights(name, tmp_path):
    path, (photo, other) = light_graphs.seeded(name, tmp_path), light_graphs.photos(2)[:, None]
    graph = load_onnx(path)
    expected, actual, unrelated = run(path, photo).ravel(), *outputs(graph, np.concatenate([photo, other]))
    path.with_suffix(".data").unlink()
    if name != "densenet121":  # the others end in a softmax
        expected, actual, unrelated = np.log([expected, actual, unrelated])
    assert 0.1 < expected.std() < 5, "the network is dead or saturated"
    assert abs(unrelated - expected).max() > 0.1, "the network ignores its image"
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)
    assert list(load_onnx(light_graphs.shipped(name)).shapes.values())[-1] == (1000,)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", torch_modules.MODULES)
@pytest.mark.parametrize(
    ("batch", "options"),
    [
        (1, {"opset_version": 10, "keep_initializers_as_inputs": True}),
        (1, {"opset_version": 11, "dynamic_axes": {"image": {0: "n"}}, "do_constant_folding": False}),
        (3, {"opset_version": 13}),
        (2, {"opset_version": 18, "dynamic_axes": {"image": {0: "n"}}}),
        (2, {"dynamo": True, "dynamic_shapes": [{0: "n"}], "external_data": True}),
    ],
    ids=["opset 10", "unfolded", "fixed batch", "dynamic batch", "dynamo"],
)
def test_pytorchs_exporters(kind, batch, options, tmp_path):
    module, images, path = torch_modules.seeded(kind).eval(), torch_modules.images(3), tmp_path / "model.onnx"
    torch.onnx.export(module, (images[:batch],), path, input_names=["image"], **{"dynamo": False} | options)
    np.testing.assert_allclose(
        outputs(load_onnx(path), images), module(images).detach(), rtol=1e-4, atol=1e-5
    )
