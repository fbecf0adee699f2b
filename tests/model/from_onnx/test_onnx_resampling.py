"""Resize, DepthToSpace, ConvTranspose and the normalisation layers, against onnxruntime."""

import numpy as np
import onnx
import pytest

from hasi.errors import InputError
from hasi.model import ops
from hasi.model.from_onnx.importer import import_model
from hasi.model.onnx_export import to_onnx
from tests.model.onnx_sketch import Sketch, check, check_ports, kinds

MODES = [
    *({"mode": "nearest", "nearest_mode": each} for each in ("floor", "ceil", "round_prefer_floor")),
    {"mode": "linear"},
    {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
]


def scales(*values):
    return np.float32([1, 1, *values])


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("corners", ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"])
@pytest.mark.parametrize("size", [(scales(2, 2),), ("", [1, 3, 4, 20])], ids=["scales", "sizes"])
def test_resize(mode, corners, size, tmp_path):
    sketch = Sketch(batch=1).then("Resize", "", *size, coordinate_transformation_mode=corners, **mode)
    assert kinds(check(sketch, tmp_path)) == [ops.Resize]


@pytest.mark.parametrize(
    "sketch",
    [
        Sketch(opset=7).then("Upsample", scales=[1.0, 1.0, 2.0, 3.0]),
        Sketch(opset=9).then("Upsample", scales(2, 2), mode="linear"),
        Sketch(opset=10).then("Resize", scales(0.5, 0.6)),
        Sketch((3, 30, 40), 18).then("Resize", "", "", [4, 13], axes=[2, 3], mode="linear", antialias=1),
        Sketch(opset=11).then(
            "Resize",
            np.float32([]),
            scales(1.5, 3),
            coordinate_transformation_mode="tf_half_pixel_for_nn",
            nearest_mode="floor",
        ),
        Sketch().then(
            "Resize",
            np.float32([0, 0, 0.2, 0.1, 1, 1, 0.7, 1.2]),
            "",
            [1, 3, 5, 6],
            coordinate_transformation_mode="tf_crop_and_resize",
            mode="linear",
        ),
        Sketch((8, 6, 3)).then("Resize", "", np.float32([1, 2, 2, 1]), mode="linear"),
        Sketch((2, 9)).then("Resize", "", scales(3), mode="linear"),
        Sketch((8, 3, 5)).then("DepthToSpace", blocksize=2),
        Sketch((8, 3, 5)).then("DepthToSpace", blocksize=2, mode="CRD"),
    ],
)
def test_other_ways_to_resample(sketch):
    check_ports(sketch)


def test_nearest_neighbours_have_one_tap_and_export_as_a_resize():
    graph = import_model(Sketch().then("Resize", "", scales(2, 2)).model(), "up")
    assert graph.nodes[0].op.rows.sources[:4] == ((0,), (0,), (1,), (1,))
    assert import_model(to_onnx(graph), "again").nodes[0].op == graph.nodes[0].op


@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        ((2, 2), {"strides": [2, 2]}),
        ((4, 4), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ((3, 3), {"strides": [2, 2], "pads": [1, 1, 1, 1], "output_padding": [1, 1]}),
        ((3, 2), {"strides": [1, 3], "dilations": [2, 2], "pads": [5, 0, 1, 4]}),
        ((3, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((3, 3), {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ((3, 3), {"strides": [2, 2], "output_shape": [18, 22]}),
        ((3, 3), {"group": 3, "pads": [1, 1, 1, 1]}),
    ],
)
def test_a_transposed_convolution_is_a_convolution_and_a_move(kernel, attributes, tmp_path):
    sketch, filters = Sketch(), 2 * attributes.get("group", 1)
    sketch.then("ConvTranspose", sketch.weights(3, 2, *kernel), sketch.weights(filters), **attributes)
    assert kinds(check(sketch, tmp_path)) == [ops.Conv, ops.DepthToSpace][: 1 + ("strides" in attributes)]


def test_what_follows_a_transposed_convolution_joins_it(tmp_path):
    sketch = Sketch()
    sketch.then("ConvTranspose", sketch.weights(3, 5, 2, 2), strides=[2, 2])
    sketch.then("BatchNormalization", *sketch.weights(3, 5), np.ones(5, np.float32)).then("Relu")
    graph = check(sketch, tmp_path)
    assert kinds(graph) == [ops.Conv, ops.Affine, ops.Activation, ops.DepthToSpace]
    assert graph.macs == 3 * 5 * 2 * 2 * 9 * 11


def widened(opset=17):
    sketch = Sketch(opset=opset)
    return sketch.then("Conv", sketch.weights(6, 3, 1, 1))


def layer_norm():
    sketch = (
        widened().then("Transpose", perm=[0, 2, 3, 1]).then("LayerNormalization", *Sketch().weights(2, 6))
    )
    return sketch.then("Transpose", perm=[0, 3, 1, 2])


def taken_apart():
    sketch = widened(11)
    centred = sketch.node("Sub", sketch.last, sketch.node("ReduceMean", sketch.last, axes=[1]))
    sketch.then("Pow", 2.0).then("ReduceMean", axes=[1]).then("Add", 1e-5).then("Sqrt")
    sketch.node("Div", centred, sketch.last)
    return sketch.then("Mul", sketch.weights(6, 1, 1))


def as_pytorch_writes_group_norm():
    sketch = widened().then("Reshape", [0, 3, -1]).then("InstanceNormalization", *Sketch().weights(2, 3))
    return sketch.then("Reshape", [0, 6, 9, 11])


@pytest.mark.parametrize(
    ("sketch", "groups", "by_pixel"),
    [
        (layer_norm(), 1, True),
        (taken_apart(), 1, True),
        (widened().then("LayerNormalization", Sketch().weights(6, 1, 1), axis=1), 1, False),
        (widened().then("InstanceNormalization", *Sketch().weights(2, 6)), 6, False),
        (widened(21).then("GroupNormalization", *Sketch().weights(2, 6), num_groups=2), 2, False),
        (as_pytorch_writes_group_norm(), 3, False),
    ],
)
def test_a_normalisation_is_one_op_and_an_affine(sketch, groups, by_pixel, tmp_path):
    graph = check(sketch, tmp_path)
    assert kinds(graph) == [ops.Conv, ops.Normalise, ops.Affine]
    assert (graph.nodes[1].op.groups, graph.nodes[1].op.by_pixel) == (groups, by_pixel)
    onnx.checker.check_model(exported := to_onnx(graph))
    assert kinds(import_model(exported, "again")) == kinds(graph)


def test_an_old_resize_whose_axes_round_differently_is_refused():
    with pytest.raises(InputError, match="shrinking one axis and stretching another"):
        import_model(Sketch(opset=10).then("Resize", scales(1.5, 0.7), mode="nearest").model(), "net")


def test_a_resize_that_would_take_gigabytes_to_work_out_is_refused():
    wide = Sketch(opset=18).then("Resize", "", "", [1, 3, 1, 4096])
    with pytest.raises(InputError, match="past the limit"):
        import_model(wide.then("Resize", "", "", [1, 3, 1, 2], mode="cubic", antialias=1).model(), "net")
