"""The host's NumPy ending gives what PyTorch does, for every op that it may hold."""

import numpy as np
import pytest
import torch

from hasi.model import ops
from hasi.model.ending import split_ending
from hasi.model.floating import FloatExecutor
from hasi.model.from_onnx.resampling import resize
from hasi.model.graph import GraphBuilder
from scheduler.bundle_records import from_stored, to_stored
from tests.float_graphs import RELU, batch_norm, conv, normal

RNG = np.random.default_rng(0)
OPS = [
    *(RELU, ops.Activation("clip", (0.4, 0.6)), ops.Activation("quantise", (0.01, -3.0, 60.0))),
    *(ops.Softmax(), ops.Softmax(log=True), batch_norm(RNG, 8), ops.Add(), ops.Multiply(), ops.Concat()),
    *(ops.Collect(), ops.Flatten(), ops.Unflatten((4, 3, 20)), ops.SelectChannels((7, 0, 0))),
    *(
        ops.Pad((-1, 0, 0, -2)),
        ops.DepthToSpace((2, 2), True, (1, 0, 0, 2)),
        resize(5, 6, sizes=(9, 4), mode="cubic"),
    ),
]


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.kind)
def test_an_op_after_a_sigmoid_runs_in_float_and_survives_a_bundle(op):
    net = GraphBuilder("net", (3, 5, 6))
    sums, gate = net.add("conv", conv(RNG, 8, 3)), net.add("gate", ops.Activation("sigmoid"))
    net.add("op", op, *(gate, sums)[: 1 + isinstance(op, ops.Add | ops.Multiply | ops.Concat | ops.Collect)])
    graph, image, arrays = net.build(), torch.from_numpy(normal(RNG, 1, 3, 5, 6)), {}
    body, ending = split_ending(graph)
    assert [node.name for node in body.nodes] == ["conv"]
    stored = from_stored(to_stored(ending, "ending", arrays), arrays.__getitem__)
    found = stored(FloatExecutor(body)(image).numpy().ravel())["op"]
    np.testing.assert_allclose(found, FloatExecutor(graph)(image)[0], atol=1e-5)
