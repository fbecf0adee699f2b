"""Places where ONNX or onnxruntime behave otherwise than one might assume."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from hasi.model import ops
from hasi.model.floating import FloatExecutor
from hasi.model.from_onnx.importer import import_model
from hasi.model.onnx_export import to_onnx
from tests.float_graphs import chain, normal

RNG = np.random.default_rng(0)
IMAGE = normal(RNG, 1, 3, 4, 4)


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="the installed onnx has no opset 29")
@pytest.mark.parametrize("shape", [(1, 1, 48), (1, 1, 1, 48), (48,)])
def test_opset_29s_gemm_keeps_leading_dimensions(shape):
    constants = {"shape": np.array(shape), "weight": normal(RNG, 48, 5), "bias": normal(RNG, 5)}
    nodes = [
        helper.make_node("Reshape", ["x", "shape"], ["flat"]),
        helper.make_node("Gemm", ["flat", "weight", "bias"], ["sums"]),
        helper.make_node("ReduceMax", ["sums", "axes"], ["y"]),
    ]
    if len(shape) > 2:  # over the axis that a matrix would not have
        constants["axes"] = np.array([1])
    else:
        nodes[2] = helper.make_node("Identity", ["sums"], ["y"])
    tensors = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    ends = [
        [helper.make_tensor_value_info(name, 1, size)] for name, size in (("x", IMAGE.shape), ("y", None))
    ]
    model = helper.make_model(
        helper.make_graph(nodes, "g", *ends, tensors), opset_imports=[helper.make_opsetid("", 29)]
    )
    (expected,) = ReferenceEvaluator(model).run(None, {"x": IMAGE})
    found = FloatExecutor(import_model(model, "g"))(torch.from_numpy(IMAGE))
    np.testing.assert_allclose(found.numpy(), expected.reshape(1, 5), atol=1e-5)


@pytest.mark.parametrize(
    "pool",
    [
        ops.AvgPool(ops.Window((2, 2), (2, 2), pads=(2, 0, 1, 3))),
        ops.MaxPool(ops.Window((2, 2), dilation=(3, 3), pads=(2, 2, 2, 2))),
    ],
)
def test_a_pool_with_pads_as_wide_as_its_kernel_exports_for_onnxruntime(pool):
    graph = chain((3, 4, 4), pool=pool)
    (found,) = onnxruntime.InferenceSession(to_onnx(graph).SerializeToString()).run(None, {"input": IMAGE})
    np.testing.assert_allclose(found, FloatExecutor(graph)(torch.from_numpy(IMAGE)).numpy(), atol=1e-6)
    again = import_model(to_onnx(graph), "again")
    np.testing.assert_allclose(FloatExecutor(again)(torch.from_numpy(IMAGE)).numpy(), found, atol=1e-6)
