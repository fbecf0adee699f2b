"""Each op and each exporter's habit, imported and exported again, against onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from hasi.model import ops
from hasi.model.from_onnx.importer import load_onnx
from hasi.model.onnx_export import to_onnx
from tests.model.onnx_sketch import Sketch, check, kinds, outputs, run


@pytest.mark.parametrize(
    "attributes",
    [
        {"pads": [0, 1, 2, 0], "strides": [2, 1]},
        {"dilations": [2, 3]},
        {"auto_pad": "SAME_UPPER", "strides": [2, 3]},
        {"auto_pad": "SAME_LOWER", "strides": [2, 3]},
        {"auto_pad": "VALID"},
        {"group": 3},
    ],
    ids=str,
)
def test_convolutions(attributes, tmp_path):
    sketch = Sketch()
    check(
        sketch.then("Conv", sketch.weights(6, 3 // attributes.get("group", 1), 2, 3), **attributes), tmp_path
    )


@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize("pads", [[0, 0, 0, 0], [1, 1, 1, 1], [0, 1, 1, 0]], ids=str)
@pytest.mark.parametrize("kernel", [[2, 2], [3, 4]], ids=str)
@pytest.mark.parametrize("pool", ["max", "mean", "mean with pads"])
def test_pools(pool, kernel, pads, ceil_mode, tmp_path):
    extra = {} if pool == "max" else {"count_include_pad": int(pool != "mean")}
    op_type = "MaxPool" if pool == "max" else "AveragePool"
    sketch = Sketch(opset=22).then(
        op_type, kernel_shape=kernel, strides=[2, 2], pads=pads, ceil_mode=ceil_mode, **extra
    )
    check(sketch, tmp_path)


PER_CHANNEL = np.float32([[[0.5]], [[2]], [[-1]]])
SINGLE_NODES = [
    *[(name, [], {}) for name in "Relu Elu Selu Gelu Erf Sigmoid Tanh HardSigmoid HardSwish".split()],  # noqa: SIM905
    *[(name, [], {}) for name in ("Softplus", "Mish", "LeakyRelu", "Celu", "Softsign", "Abs", "Neg")],
    *[(name, [PER_CHANNEL], {}) for name in ("Add", "Sub", "Mul", "Div", "PRelu")],
    ("PRelu", [np.float32([0.3])], {}),
    ("Sub", [np.arange(11, dtype=np.float32)], {}),
    ("Selu", [], {"alpha": 1.2, "gamma": 0.7}),
    ("Max", [0.0], {}),
    ("Min", [0.5], {}),
    ("Pow", [2.0], {}),
    ("Sum", [PER_CHANNEL], {}),
    ("Slice", [[-99], [-99], [3], [-1]], {}),
    ("Pad", [[0, 0, 1, 2, 0, 0, 3, 0]], {"mode": "wrap"}),
    ("ReduceMean", [[1]], {}),
    ("ReduceSum", [[2]], {}),
    ("Tile", [[1, 2, 1, 1]], {}),
    ("Gelu", [], {"approximate": "tanh"}),
    ("Elu", [], {"alpha": 0.5}),
    ("Clip", [0.0, 1.5], {}),
    ("Clip", ["", 0.5], {}),
    ("LRN", [], {"size": 3, "alpha": 0.3}),
    ("Softmax", [], {"axis": 1}),
    ("LogSoftmax", [], {"axis": 1}),
    ("Pad", [[0, 0, 1, 2, 0, 0, 3, 0]], {"mode": "reflect"}),
    ("Pad", [[0, 0, 1, 2, 0, 0, 3, 0]], {"mode": "edge"}),
    ("Pad", [[0, 2, 1, 0, 0, 1, 0, -1], 0.5], {}),
    ("Pad", [[1, 2], "", [-1]], {}),
    ("Slice", [[1, 2], [3, -1], [1, 3]], {}),
    ("Slice", [[0, 0], [99, 99], [2, 3], [2, 2]], {}),
    ("Gather", [[2, 1, 0]], {"axis": 1}),
    ("ReduceMean", [[2, 3]], {"keepdims": 0}),
    ("ReduceMax", [[-1, -2]], {"keepdims": 0}),
]


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), SINGLE_NODES, ids=[n[0] for n in SINGLE_NODES])
def test_single_nodes(op_type, inputs, attributes, tmp_path):
    check(Sketch(opset=20).then(op_type, *inputs, **attributes), tmp_path)


def test_old_opset_keeps_arguments_in_attributes(tmp_path):
    sketch = Sketch(opset=9).then("Clip", min=-1.0, max=1.0).then("Pad", pads=[0, 0, 1, 1, 0, 0, 1, 1])
    sketch.then("Slice", starts=[1], ends=[3], axes=[1]).then("GlobalAveragePool").then("Softmax")
    check(sketch.then("Squeeze", axes=[2, 3]), tmp_path)


def test_keras_style_model_becomes_plain_layers(tmp_path):
    sketch = Sketch((9, 11, 3))
    sketch.then("Pad", [0, 1, 1, 0, 0, 1, 0, 0]).then("Transpose", perm=[0, 3, 1, 2])
    sketch.then("Conv", sketch.weights(4, 3, 3, 3)).then("Transpose", perm=[0, 2, 3, 1])
    skip = sketch.then("Add", sketch.weights(4)).then("Relu").last
    sketch.then("Mul", sketch.weights(4)).then("Add", skip).then("Concat", skip, axis=-1)
    sketch.then("Reshape", [-1, 9 * 10 * 8]).then("MatMul", sketch.weights(720, 5) / 20)
    graph = check(sketch.then("Add", sketch.weights(5)).then("Softmax"), tmp_path, channels_last=True)
    assert graph.input_shape == (3, 9, 11)
    assert kinds(graph) == [
        *(ops.Conv, ops.Activation, ops.Affine, ops.Add, ops.Concat, ops.Flatten, ops.Linear, ops.Softmax)
    ]


def test_channels_last_squeeze_and_excite(tmp_path):
    sketch = Sketch((9, 11, 3)).then("ReduceMean", axes=[1, 2], keepdims=0)
    sketch.then("MatMul", sketch.weights(3, 3)).then("Sigmoid").then("Reshape", [-1, 1, 1, 3]).then(
        "Mul", "x"
    )
    check(sketch.then("Flatten").then("Gemm", sketch.weights(297, 4)), tmp_path, channels_last=True)


@pytest.mark.parametrize("batch", ["n", 1, 4])
def test_view_computed_from_the_shape(batch, tmp_path):
    sketch = Sketch(batch=batch).then("Shape").then("Gather", 0).then("Unsqueeze", [0])
    sketch.node("Reshape", "x", sketch.then("Concat", [-1], axis=0).last)
    sketch.then("Gemm", sketch.weights(4, 297), sketch.weights(4), transB=1, alpha=0.5, beta=2.0)
    assert kinds(check(sketch, tmp_path)) == [ops.Flatten, ops.Linear]


def test_channel_shuffle_split_and_batch_norm(tmp_path):
    sketch = Sketch((6, 4, 5)).then("Reshape", [0, 2, 3, 4, 5]).then("Transpose", perm=[0, 2, 1, 3, 4])
    first, second = sketch.node("Split", sketch.then("Reshape", [0, -1, 4, 5]).last, axis=1, outputs=2)
    sketch.node("BatchNormalization", first, *sketch.weights(3, 3), sketch.weights(3) ** 2)
    check(sketch.then("Sub", second).then("Dropout").then("Sum", first, second), tmp_path)


@pytest.mark.parametrize("rectified", [True, False])
def test_zero_padding_joins_a_max_pool_only_after_a_relu(rectified, tmp_path):
    sketch = Sketch().then("Relu" if rectified else "Tanh").then("Pad", [0, 0, 1, 1, 0, 0, 1, 1])
    graph = check(sketch.then("MaxPool", kernel_shape=[3, 3], strides=[2, 2]), tmp_path)
    assert (ops.Pad in kinds(graph)) != rectified


def test_strided_slices_become_a_pool(tmp_path):
    graph = check(Sketch().then("Slice", [0, 0], [99, 99], [2, 3], [2, 2]), tmp_path)
    assert [node.op for node in graph.nodes] == [ops.MaxPool(ops.Window((1, 1), (2, 2)))]


def test_dynamo_style_choice_of_channels(tmp_path):
    sketch = Sketch().then("Transpose", perm=[1, 0, 2, 3]).then("GatherND", [[2], [1], [0]])
    graph = check(sketch.then("Transpose", perm=[1, 0, 2, 3]), tmp_path)
    assert [node.op for node in graph.nodes] == [ops.SelectChannels((2, 1, 0))]


@pytest.mark.parametrize("rows", [[-1, 9, 11, 3], [-1, 3]], ids=["PyTorch", "Keras"])
def test_a_matrix_on_channels_last_pixels_becomes_a_convolution(rows, tmp_path):
    sketch = Sketch((9, 11, 3)).then("Reshape", rows)
    sketch.then("MatMul", sketch.weights(3, 4)).then("Reshape", [-1, 9, 11, 4]).then("Add", sketch.weights(4))
    assert kinds(check(sketch.then("Transpose", perm=[0, 3, 1, 2]), tmp_path, channels_last=True)) == [
        ops.Conv
    ]


def test_paddle_style_scales_and_shifts_merge(tmp_path):
    sketch = Sketch(opset=11).then("Mul", 2.0).then("Add", PER_CHANNEL).then("Div", PER_CHANNEL)
    assert kinds(check(sketch.then("Relu").then("Mul", 1.0).then("Add", 0.0), tmp_path)) == [
        *(ops.Affine, ops.Activation)
    ]


GATED = {
    "silu": lambda s, x: s.then("Sigmoid").then("Mul", x),
    "mish": lambda s, x: s.node("Mul", x, s.then("Softplus").then("Tanh").last),
    "hard_swish of PyTorch": lambda s, x: s.then("HardSigmoid", alpha=1 / 6).then("Mul", x),
    "hard_swish of Paddle": lambda s, x: (
        s.then("Add", 3.0).then("Clip", 0.0, 6.0).then("Mul", x).then("Div", 6.0)
    ),
    "hard_swish of Keras": lambda s, x: (
        s.then("Add", 3.0).then("Clip", 0.0, 6.0).then("Mul", 0.166667).then("Mul", x)
    ),
    "gelu of PyTorch": lambda s, x: (
        s.then("Div", 2**0.5).then("Erf").then("Add", 1.0).then("Mul", x).then("Mul", 0.5)
    ),
    "gelu of Keras": lambda s, x: s.node(
        "Mul", s.then("Mul", 0.5**0.5).then("Erf").then("Add", 1.0).last, s.node("Mul", 0.5, x)
    ),
}


@pytest.mark.parametrize("name", GATED)
def test_a_gated_activation_becomes_one_node(name, tmp_path):
    sketch = Sketch()
    GATED[name](sketch, sketch.then("Conv", sketch.weights(4, 3, 1, 1)).last)
    _, activation = check(sketch, tmp_path).nodes
    assert activation.op == ops.Activation(name.split()[0])


@pytest.mark.parametrize(
    "near_miss",
    [
        lambda s: s.then("Mul", 1.702).then("Sigmoid"),
        lambda s: s.then("Sigmoid").then("Add", 0.1),
        lambda s: s.then("Add", 3.0).then("Clip", 0.0, 5.0),
        lambda s: s.then("HardSigmoid"),
        lambda s: s.then("Erf").then("Add", 1.0),
        lambda s: s.then("Mish"),
        lambda s: s.then("Mul", PER_CHANNEL).then("Sigmoid"),
    ],
)
def test_what_only_resembles_a_gated_activation_stays_a_product(near_miss, tmp_path):
    assert ops.Multiply in kinds(check(near_miss(Sketch(opset=18)).then("Mul", "x"), tmp_path))


def test_swish_and_the_logarithm_of_a_softmax(tmp_path):
    graph = Sketch(opset=24).then("Swish").then("Softmax", axis=1).then("Log").load(tmp_path)
    assert [node.op for node in graph.nodes] == [ops.Activation("silu"), ops.Softmax(log=True)]


@pytest.mark.parametrize(
    ("op_type", "attributes", "expected"),
    [
        ("PRelu", {}, [-0.5, -2, 1]),
        ("Mul", {"broadcast": 1, "axis": 1}, [-0.5, -2, 1]),
        ("Mul", {"broadcast": 1}, [-0.5, -0.5, -0.5]),
    ],
)
def test_opset_6_aligns_constants_in_its_own_way(op_type, attributes, expected, tmp_path):
    """onnxruntime no longer runs these, so the values follow the spec. The width equals the channel count."""
    graph = Sketch((3, 2, 3), opset=6).then(op_type, PER_CHANNEL.ravel(), **attributes).load(tmp_path)
    assert outputs(graph, -np.ones((1, 3, 2, 3), np.float32))[0, :, 0, 0].tolist() == expected


def test_mxnet_style_batch_norm_is_by_channel_whatever_spatial_says(tmp_path):
    zeros, ones = np.zeros(3, np.float32), np.ones(3, np.float32)
    sketch = Sketch(opset=7).then(
        "BatchNormalization", 2 * ones, ones, zeros, 4 * ones, spatial=0, epsilon=0.0
    )
    ((scale, shift),) = (vars(node.op).values() for node in sketch.load(tmp_path).nodes)
    assert (scale.tolist(), shift.tolist()) == ([1, 1, 1], [1, 1, 1])


@pytest.mark.parametrize("element", ["FLOAT16", "DOUBLE", "BFLOAT16"])
@pytest.mark.parametrize("external", [False, True])
def test_weights_of_other_widths(element, external, tmp_path):
    element = onnx.TensorProto.DataType.Value(element)
    weight = np.float32([[0.5, -2], [3, 0.25], [1, 8]])
    sketch = Sketch().then("GlobalMaxPool").then("Flatten")
    model = sketch.then("MatMul", weight.astype(helper.tensor_dtype_to_np_dtype(element))).model()
    model.graph.input[0].type.tensor_type.elem_type = element
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=external, size_threshold=0)
    assert load_onnx(tmp_path / "model.onnx").nodes[-1].op.weight.tolist() == weight.T.tolist()


def test_constant_subgraphs_follow_onnx_arithmetic(tmp_path):
    sketch = Sketch(opset=18)
    quotient = sketch.node("Div", sketch.node("Range", -7, 4, 1), sketch.node("Constant", value_int=2))
    backwards = sketch.node("Slice", quotient, [-1], [-99], "", [-1])
    shift = sketch.node("Cast", sketch.node("Mod", quotient, 3), to=onnx.TensorProto.FLOAT)
    sketch.node("Mul", "x", sketch.node("CastLike", backwards, "x"))
    check(sketch.then("Add", shift), tmp_path)


@pytest.mark.parametrize("channels", [1, 3])
def test_an_if_on_a_shape_takes_one_branch(channels, tmp_path):
    def branch(op_type):
        result = helper.make_tensor_value_info(op_type, onnx.TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(op_type, ["x"], [op_type])], op_type, [], [result])

    sketch = Sketch((channels, 4, 5)).then("Shape").then("Gather", 1).then("Equal", 1)
    graph = check(sketch.then("If", then_branch=branch("Relu"), else_branch=branch("Tanh")), tmp_path)
    assert graph.nodes[0].op.kind == ("relu" if channels == 1 else "tanh")


def test_weights_listed_as_inputs_and_unused_parts_are_no_obstacle(tmp_path):
    sketch = Sketch(opset=8).then("Mul", PER_CHANNEL)
    model = sketch.model()
    model.graph.input.insert(0, helper.make_tensor_value_info("c0", onnx.TensorProto.FLOAT, [3, 1, 1]))
    model.graph.initializer.append(numpy_helper.from_array(np.array(["a label"], object), "labels"))
    model.graph.node.append(helper.make_node("ArgMax", [sketch.last], ["unused"]))
    onnx.save(model, tmp_path / "model.onnx")
    assert load_onnx(tmp_path / "model.onnx").nodes[0].op.scale.tolist() == [0.5, 2, -1]


def test_odd_node_names_stay_as_they_are_and_apart(tmp_path):
    names = ["a::0", "a", "", "twin", "twin", "input", "<b>[red]\x1b[2J\n\0", "层"]
    sketch = Sketch()
    for name in names:
        sketch.then("Conv", sketch.weights(3, 3, 1, 1)).nodes[-1].name = name
    graph = sketch.load(tmp_path)
    assert [node.name for node in graph.nodes] == [
        "a::0",
        "a",
        "t2_0",
        "twin",
        "twin_4",
        "input_5",
        *names[6:],
    ]
    batch = sketch.weights(1, *sketch.shape)
    actual = run(to_onnx(graph), batch)
    for node in sketch.nodes:  # onnxruntime refuses twins
        node.name = ""
    np.testing.assert_allclose(actual, run(sketch.model(), batch), atol=1e-5)
