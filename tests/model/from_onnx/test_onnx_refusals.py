"""What cannot be imported is refused, with its cause, before anything large is made."""

import gzip
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from hasi.errors import InputError
from hasi.model.from_onnx import limits
from hasi.model.from_onnx.importer import load_onnx
from tests.model.onnx_sketch import Sketch

PER_CHANNEL = np.float32([[[0.5]], [[2]], [[-1]]])
ONES = np.ones(3, np.float32)
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 1024\n"


def in_training_mode():
    sketch = Sketch(opset=12)
    sketch.node("BatchNormalization", "x", ONES, ONES, ONES, ONES, outputs=5)
    return sketch


@pytest.mark.parametrize(
    ("sketch", "message"),
    [
        (
            Sketch().then("Relu").then("LSTM").then("Loop"),
            r"node 'n1' of type 'LSTM': unsupported op.*'Loop'",
        ),
        (
            Sketch().then("Relu", domain="custom"),
            "node 'n0' of type 'Relu': unsupported op of domain 'custom'",
        ),
        (Sketch().then("Sqrt"), "node 'n0' of type 'Sqrt'"),
        *[
            (
                Sketch().then("Cos").then(op_type),
                f"node 'n1' of type '{op_type}': the model is already quantised",
            )
            for op_type in ("DynamicQuantizeLinear", "QLinearConv", "ConvInteger", "QGemm")
        ],
        (Sketch(batch=4).then("Reshape", [-1, 11]), "mix the images"),
        (Sketch(batch=4).then("Reshape", [1, -1]), "mix the images"),
        (Sketch(batch=4).then("Softmax", axis=0), "mix the images"),
        (Sketch(batch=4).then("Slice", [0], [1], [0]), "mix the images"),
        (Sketch(batch=3).then("Transpose", perm=[1, 0, 2, 3]), "mix the images"),
        (
            Sketch().then("Reshape", [-1, 11]).then("Gemm", np.ones((11, 2), np.float32)),
            "not one vector for each",
        ),
        (Sketch().then("Reshape", [-1, 400]), r"reshapes \[1, 3, 9, 11\] to \[-1, 400\]"),
        (Sketch().then("Conv", np.ones((2, 5, 1, 1), np.float32)), "takes 5 channels, not 3"),
        (
            Sketch().then("Conv", np.ones((2, 3, 1, 1), np.float32), kernel_shape=[3, 3]),
            "kernel_shape differs",
        ),
        (Sketch().then("Conv", np.full((2, 3, 1, 1), np.nan, np.float32)), "'n0' of type 'Conv'.*NaN"),
        (Sketch().then("BatchNormalization", ONES, ONES, ONES, -ONES), "NaN"),
        (Sketch().then("Div", 0.0), "infinity"),
        (in_training_mode(), "training mode"),
        (Sketch().then("Dropout", 0.5, True), "training mode"),
        (Sketch().then("MaxPool", kernel_shape=[2, 2], strides=[0, 1]), "must be positive"),
        (Sketch().then("MaxPool", kernel_shape=[2, 2], auto_pad="SAME"), "auto_pad 'SAME' is unknown"),
        (
            Sketch().then("MaxPool", kernel_shape=[2, 2], strides=[2, 2], auto_pad="VALID", ceil_mode=1),
            "runtimes differ",
        ),
        (Sketch().then("MaxPool", kernel_shape=[2, 2], pads=[2, 0, 0, 0]), "holds only padding"),
        (
            Sketch((3, 9, 9)).then("AveragePool", kernel_shape=[1, 1], strides=[3, 3], auto_pad="SAME_UPPER"),
            "runtimes differ",
        ),
        (Sketch().then("MaxPool"), "malformed"),
        (Sketch(opset=11).then("Softmax", axis=2), "only softmax over the channels"),
        (Sketch().then("Cast", to=TensorProto.INT32), "only casts to floating point"),
        (Sketch().then("Slice", [5], [2], [2]), "is empty"),
        (Sketch().then("Identity"), "the image itself"),
        (Sketch((3, "h", "w")).then("Relu"), r"\? x 3 x \? x \?; give its dynamic sizes with --input-shape"),
        (Sketch(opset=999).then("Relu"), "opset 999"),
    ],
)
def test_refusals_name_the_cause(sketch, message, tmp_path):
    with pytest.raises(InputError, match=message):
        sketch.load(tmp_path)


def test_an_input_of_wide_integers_is_refused(tmp_path):
    model = Sketch().then("Cast", to=TensorProto.FLOAT).then("Relu").model()
    model.graph.input[0].type.tensor_type.elem_type = TensorProto.INT64
    onnx.save(model, tmp_path / "model.onnx")
    with pytest.raises(InputError, match="the type of 'x' is INT64"):
        load_onnx(tmp_path / "model.onnx")


def adding(op_type, *inputs, **attributes):
    sketch = Sketch()
    sketch.node("Add", "x", sketch.node(op_type, *inputs, **attributes))
    return sketch


BOMBS = {
    "input": Sketch((3, 10**6, 10**6)).then("Relu"),
    "Pad": Sketch().then("Pad", [0, 0, 10**6, 10**6, 0, 0, 0, 0]),
    "Pad of channels": Sketch().then("Pad", [0, 2**62, 0, 0, 0, 2**62, 0, 0]),
    "Conv's pads": Sketch().then("Conv", PER_CHANNEL[None], pads=[10**6] * 4, strides=[10**6] * 2),
    "pool's overhang": Sketch().then("MaxPool", kernel_shape=[10**6] * 2, strides=[10**6] * 2, ceil_mode=1),
    "pool's work": Sketch().then("MaxPool", kernel_shape=[2000] * 2, pads=[1999] * 4),
    "Resize": Sketch().then("Resize", "", np.float32([1, 1, 1e6, 1e6])),
    "Resize's map": Sketch().then("Resize", "", "", [1, 3, 9000, 9000]),
    "ConvTranspose": Sketch().then("ConvTranspose", PER_CHANNEL[:, None], strides=[10**5] * 2),
    "in a tail": Sketch().then("Conv", PER_CHANNEL[None]).then("Exp").then("Tile", [1, 10**3, 10**3, 10**3]),
    "LRN": Sketch().then("LRN", size=2**31 + 1),
    "Expand": Sketch().then("Expand", [10**9, 3, 9, 11]),
    "Tile": Sketch().then("Tile", [1, 10**3, 10**3, 10**3]),
    "Gather": Sketch((3, 500, 500)).then("Gather", np.zeros(1000, int), axis=1),
    "declared tensor": adding(
        "Constant", value=TensorProto(dims=[10**6, 10**6], data_type=TensorProto.FLOAT)
    ),
    "ConstantOfShape": adding("ConstantOfShape", [10**6, 10**6]),
    "constant Expand": adding("Expand", 1.0, [10**6, 10**6]),
    "constant Tile": adding("Tile", ONES, [10**12]),
    "empty Tile": adding("Tile", np.ones((1, 1), np.float32), [2**33, 0]),
    "Range": adding("Range", 0, 10**12, 1),
    "overflowing Range": adding("Range", *np.int32([-(2 * 10**9), 2 * 10**9, 1])),
    "outer sum": adding("Add", np.ones((30_000, 1), np.float32), np.ones(30_000, np.float32)),
}


@pytest.mark.parametrize("name", BOMBS)
def test_oversized_models_are_refused_before_allocating(name, tmp_path):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="past the limit"):
            BOMBS[name].load(tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_millions_of_nodes_are_refused_before_parsing(tmp_path, monkeypatch):
    one = onnx.ModelProto(graph=onnx.GraphProto(node=[helper.make_node("Relu", ["x"], ["y"])]))
    (tmp_path / "model.onnx").write_bytes(one.SerializeToString() * 2_000_000)  # protobuf merges these
    monkeypatch.delattr(onnx, "load_model_from_string")
    with pytest.raises(InputError, match="past the limit of 50,000 nodes"):
        load_onnx(tmp_path / "model.onnx")


@pytest.mark.parametrize(("limit", "value"), [("MAX_IMPORT_BYTES", 400), ("MAX_TOTAL_VALUES", 3000)])
def test_small_layers_add_up_to_the_limits(limit, value, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, limit, value)
    sketch = Sketch().then("Conv", np.ones((3, 3, 1, 1), np.float32))
    sketch.load(tmp_path)
    for _ in range(11):
        sketch.then("Conv", "c0")
    with pytest.raises(InputError, match=f"past the limit of {value:,}"):
        sketch.load(tmp_path)


SMALL = Sketch().then("Mul", PER_CHANNEL).then("Softmax").model().SerializeToString()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (LFS_POINTER, "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html></html>", "web page"),
        (b"PK\x03\x04data.pkl", "zip archive"),
        (gzip.compress(SMALL, mtime=0), "gzip"),
        (b"\x89PNG\r\n\x1a\n", "not an ONNX file"),
        (b"ir_version: 9", "not an ONNX file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_called_what_they_are(content, message, tmp_path):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_onnx(tmp_path / "model.onnx")


def test_a_file_cut_at_any_byte_is_said_to_be_cut_short(tmp_path):
    for length in range(1, len(SMALL)):
        (tmp_path / "model.onnx").write_bytes(SMALL[:length])
        with pytest.raises(InputError, match="cut short"):
            load_onnx(tmp_path / "model.onnx")


def test_a_pickle_is_not_executed(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "model.onnx").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(InputError, match="not an ONNX file"):
        load_onnx(tmp_path / "model.onnx")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("in_constant_node", [False, True])
@pytest.mark.parametrize("route", ["inside", "parent", "absolute", "link", "linked folder", "missing"])
def test_external_data_stays_in_the_models_folder(route, in_constant_node, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for place in (tmp_path, folder):
        (place / "data").write_bytes(PER_CHANNEL.tobytes())
    (folder / "link").symlink_to(tmp_path / "data")
    (folder / "up").symlink_to(tmp_path)
    locations = {"inside": "data", "parent": "../data", "absolute": str(tmp_path / "data")}
    locations |= {"link": "link", "linked folder": "up/data", "missing": "gone"}
    sketch = Sketch()
    if in_constant_node:
        sketch.node("Mul", "x", sketch.node("Constant", value=numpy_helper.from_array(PER_CHANNEL, "k")))
    else:
        sketch.then("Mul", PER_CHANNEL)
    model = sketch.model()
    tensor = model.graph.node[0].attribute[0].t if in_constant_node else model.graph.initializer[0]
    onnx.external_data_helper.set_external_data(tensor, locations[route])
    tensor.ClearField("raw_data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    if route == "inside":
        assert load_onnx(folder / "model.onnx").nodes[0].op.scale.tolist() == [0.5, 2, -1]
    elif route == "missing":
        assert "'gone', is missing" in load_onnx(folder / "model.onnx").missing_weights
    else:
        with pytest.raises(InputError, match="outside the model's"):
            load_onnx(folder / "model.onnx")


@pytest.fixture
def split_model(tmp_path):
    """A model file and its external data."""
    model = Sketch().then("Mul", PER_CHANNEL).model()
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    return tmp_path / "model.onnx", tmp_path / "data"


@pytest.mark.parametrize(("content", "message"), [(b"short", "cut short"), (LFS_POINTER, "Git LFS pointer")])
def test_external_data_that_did_not_arrive(split_model, content, message):
    model, data = split_model
    data.write_bytes(content)
    with pytest.raises(InputError, match=f"'data', is.*{message}"):
        load_onnx(model)


def test_a_download_cache_may_link_both_files(split_model, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for file in split_model:
        (tmp_path / "snapshot" / file.name).symlink_to(file)
    assert load_onnx(tmp_path / "snapshot/model.onnx").nodes[0].op.scale.tolist() == [0.5, 2, -1]
