"""Small ONNX models written by hand, and onnxruntime as their judge."""

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper

from hasi.model.floating import FloatExecutor
from hasi.model.from_onnx.importer import load_onnx
from hasi.model.onnx_export import to_onnx


class Sketch:
    """Writes an ONNX model node by node. An input is a tensor's name or a constant."""

    def __init__(self, shape=(3, 9, 11), opset=17, batch="n"):
        self.shape, self.opset, self.batch = shape, opset, batch
        self.nodes, self.constants, self.last = [], [], "x"
        self.random = np.random.default_rng(0)

    def weights(self, *shape):
        return self.random.normal(0, 0.5, shape).astype(np.float32)

    def node(self, op_type, *inputs, outputs=1, **attributes):
        names = []
        for value in inputs:
            if not isinstance(value, str):
                array = np.float32(value) if isinstance(value, float) else np.asarray(value)
                self.constants.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.constants)}"))
            names.append(value if isinstance(value, str) else self.constants[-1].name)
        results = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op_type, names, results, f"n{len(self.nodes)}", **attributes))
        self.last = results[0]
        return self.last if outputs == 1 else results

    def then(self, op_type, *inputs, **attributes):
        self.node(op_type, self.last, *inputs, **attributes)
        return self

    def model(self):
        image = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [self.batch, *self.shape])
        output = helper.make_tensor_value_info(self.last, onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "sketch", [image], [output], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=9)

    def load(self, folder):
        onnx.save(self.model(), folder / "model.onnx")
        return load_onnx(folder / "model.onnx")


def run(model, batch):
    """`model` is a ModelProto or a path."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options)
    return session.run(None, {session.get_inputs()[0].name: batch})[0]


def outputs(graph, batch):
    return FloatExecutor(graph)(torch.from_numpy(np.ascontiguousarray(batch))).numpy()


def check(sketch, folder, channels_last=False):
    """The imported graph, and that graph exported again, both compute what the original does."""
    graph = sketch.load(folder)
    batch = sketch.weights(2 if sketch.batch == "n" else sketch.batch, *sketch.shape) * 4
    expected = run(sketch.model(), batch)
    batch = np.ascontiguousarray(batch.transpose(0, 3, 1, 2) if channels_last else batch)
    np.testing.assert_allclose(outputs(graph, batch), expected, rtol=1e-4, atol=1e-4)
    exported = to_onnx(graph)
    onnx.checker.check_model(exported, full_check=True)
    np.testing.assert_allclose(run(exported, batch), expected, rtol=1e-4, atol=1e-4)
    return graph


def kinds(graph):
    return [type(node.op) for node in graph.nodes]
