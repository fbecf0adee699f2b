"""Small ONNX models written by hand, and onnxruntime as their judge."""

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper

from hasi.model import ops
from hasi.model.floating import FloatExecutor, float_outputs
from hasi.model.from_onnx.importer import import_model, load_onnx
from hasi.model.onnx_export import to_onnx
from hasi.model.ports import pack


class Sketch:
    """Writes an ONNX model node by node. An input is a tensor's name or a constant."""

    def __init__(self, shape=(3, 9, 11), opset=17, batch="n"):
        self.shape, self.opset, self.batch = shape, opset, batch
        self.nodes, self.constants, self.last = [], [], "x"
        self.others, self.results = {}, []  # more inputs' shapes by name; the outputs, if not just `last`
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
        inputs = [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [self.batch, *shape])
            for name, shape in {"x": self.shape, **self.others}.items()
        ]
        results = list(map(helper.make_empty_tensor_value_info, self.results))
        results = results or [helper.make_tensor_value_info(self.last, onnx.TensorProto.FLOAT, None)]
        graph = helper.make_graph(self.nodes, "sketch", inputs, results, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=9)

    def load(self, folder):
        onnx.save(self.model(), folder / "model.onnx")
        return load_onnx(folder / "model.onnx")


def run_all(model, feeds):
    """`model` is a ModelProto or a path, and `feeds` its inputs by name, or its only one."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options)
    feeds = feeds if isinstance(feeds, dict) else {session.get_inputs()[0].name: feeds}
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, feeds), strict=True))


def run(model, batch):
    return next(iter(run_all(model, batch).values()))


def outputs(graph, batch):
    if isinstance(graph.nodes[-1].op, ops.Collect):
        return np.stack([next(iter(float_outputs(graph, image.copy()).values())) for image in batch])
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


def check_ports(sketch, input_shape=None, sizes=None, tolerance=1e-4):
    """Each output has onnxruntime's name, shape and values, given inputs in the model's own layout."""
    graph = import_model(sketch.model(), "sketch", input_shape=input_shape)
    shapes = {"x": sizes or sketch.shape, **sketch.others}
    feeds = {name: sketch.weights(1, *shape) * 4 for name, shape in shapes.items()}
    found = float_outputs(graph, pack(graph.inputs, graph.input_shape, feeds, np.float32))
    expected = run_all(sketch.model(), feeds)
    assert list(found) == list(expected)
    for name, values in expected.items():
        assert found[name].shape in (values.shape, values.shape[1:])
        np.testing.assert_allclose(found[name].ravel(), values.ravel(), rtol=1e-4, atol=tolerance)
    return graph


def kinds(graph):
    return [type(node.op) for node in graph.nodes]


def detector(decoded=False):
    """Gives a table of scores and one of boxes for an 8 x 8 picture, or what a tail makes of those."""
    sketch = Sketch((3, 8, 8))
    fine = sketch.then("Conv", sketch.weights(8, 3, 3, 3), pads=[1] * 4).then("Relu").last
    sketch.then("Conv", sketch.weights(8, 8, 2, 2) / 3, strides=[2, 2]).then("Relu")
    features = sketch.then("Resize", "", np.float32([1, 1, 2, 2])).then("Add", fine).last

    def head(width):
        sketch.node("Conv", features, sketch.weights(width, 8, 1, 1) / 8)
        return sketch.then("Transpose", perm=[0, 2, 3, 1]).then("Reshape", [0, -1, width])

    sketch.results = scores, boxes = [head(2).then("Sigmoid").last, head(4).last]
    if decoded:
        corners = sketch.then("Exp").then("Add", sketch.weights(64, 4) * 20).last
        by_class = sketch.node("Transpose", scores, perm=[0, 2, 1])
        kept = sketch.node(
            "NonMaxSuppression", corners, by_class, [128], np.float32([0.1]), np.float32([0.55])
        )
        classes = sketch.node("ArgMax", scores, axis=2)
        sketch.results = [kept, classes, sketch.node("TopK", boxes, [3], axis=1, outputs=2)[0]]
    return sketch


def rounded(sketch, step, zero):
    return sketch.then("QuantizeLinear", step, zero).then("DequantizeLinear", step, zero)
