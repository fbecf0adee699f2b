"""Seeded random graphs, against onnxruntime. Each is imported rightly or refused, and few are refused."""

import numpy as np
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from hasi.errors import InputError
from hasi.model.from_onnx.importer import import_model
from tests.model.onnx_sketch import Sketch, outputs, run

INVALID = (
    runtime.Fail,
    runtime.InvalidArgument,
    runtime.InvalidGraph,
    runtime.RuntimeException,
    runtime.NotImplemented,
)


class Grower:
    """Adds random nodes to a sketch, and keeps those that onnxruntime can run."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.last = self.pick(False, False, True)
        sides, channels = (self.pick(4, 6, 7), self.pick(4, 5, 6)), self.pick(1, 3, 3)
        shape = (*sides, channels) if self.last else (channels, *sides)
        self.sketch = Sketch(shape, self.pick(9, 11, 13, 18, 22), self.pick("n", 1, 2))
        self.batch = self.sketch.weights(2 if self.sketch.batch == 2 else 1, *shape) * 3
        self.values = {"x": self.batch}

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def numbers(self, low, high, count):
        return self.rng.integers(low, high + 1, count).tolist()

    def axis(self, shape):
        return int(
            self.rng.integers(len(self.batch) > 1 or self.pick(0, 1, 1), max(len(shape), 2))
        ) - self.pick(0, len(shape))

    def since(self, opset, op_type, moved, **attributes):
        """`moved` are attributes that became inputs at `opset`."""
        if self.sketch.opset < opset:
            return self.sketch.then(op_type, **moved, **attributes)
        return self.sketch.then(op_type, *moved.values(), **attributes)

    def window(self):
        kernel, strides = self.numbers(1, 3, 2), self.numbers(1, 3, 2)
        padding = self.pick({}, {"pads": [int(self.rng.integers(side)) for side in kernel * 2]}, None)
        if padding is None:
            padding = {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
        return {"kernel_shape": kernel, "strides": strides, **padding}

    def conv(self, shape):
        channels, window = (*shape, 1, 1)[1], self.window()
        groups = self.pick(1, channels)
        weight = self.sketch.weights(groups * self.pick(1, 2, 4), channels // groups, *window["kernel_shape"])
        self.sketch.then("Conv", weight, group=groups, dilations=self.pick([1, 1], [1, 2]), **window)

    def pool(self, shape):
        window = self.window() | self.pick({}, {"ceil_mode": 1})
        extra = self.pick({}, {"dilations": [1, 2]}, {"count_include_pad": 0}, {"count_include_pad": 1})
        self.sketch.then("AveragePool" if "count_include_pad" in extra else "MaxPool", **window, **extra)

    def transposed_conv(self, shape):
        channels, window = (*shape, 1, 1)[1], self.window()
        groups = self.pick(1, channels)
        weight = self.sketch.weights(channels, self.pick(1, 2), *window["kernel_shape"])
        extra = [int(self.rng.integers(stride)) for stride in window["strides"]]
        self.sketch.then("ConvTranspose", weight, group=groups, output_padding=extra, **window)

    def resample(self, shape):
        scales = np.float32(self.pick([1, 1, 2, 2], [1, 1, 1.5, 3], [1, 2, 2, 1], [1, 1, 2]))
        if self.pick(0, 1):
            self.sketch.then(self.pick("DepthToSpace", "SpaceToDepth"), blocksize=2)
        elif self.sketch.opset < 11:
            self.sketch.then("Upsample", scales)
        else:
            self.sketch.then("Resize", np.zeros(0, np.float32), scales, mode=self.pick("nearest", "linear"))

    def normalise(self, shape):
        if self.sketch.opset >= 17 and self.pick(0, 1):
            axis = self.axis(shape)
            self.sketch.then("LayerNormalization", self.sketch.weights(*shape[-1:]), axis=axis, epsilon=0.1)
        else:
            self.sketch.then("InstanceNormalization", *self.sketch.weights(2, (*shape, 1, 1)[1]), epsilon=0.1)

    def reduce(self, shape):
        op_type = self.pick("ReduceMean", "ReduceMax", "ReduceSum")
        axes = {"axes": self.pick([2, 3], [1, 2], [-1], [2], [1])}
        self.since(13 if op_type == "ReduceSum" else 18, op_type, axes, keepdims=self.pick(0, 1))

    def product(self, shape):
        self.sketch.then("MatMul", self.sketch.weights((1, *shape)[-1], 3))

    def activation(self, shape):
        self.sketch.then(
            self.pick("Relu", "Sigmoid", "Tanh", "HardSigmoid", "Selu", "Abs", "GlobalAveragePool")
        )

    def softmax(self, shape):
        self.sketch.then("Softmax", **self.pick({}, {"axis": 1}, {"axis": self.axis(shape)}))

    def norm(self, shape):
        channels = (*shape, 1, 1)[1]
        self.sketch.then(
            "BatchNormalization", *self.sketch.weights(3, channels), np.ones(channels, np.float32)
        )

    def with_constant(self, shape):
        sizes = [self.pick(1, 1, size) for size in shape[self.pick(1, 1, 2, 3) :]]
        self.sketch.then(self.pick("Add", "Sub", "Mul", "PRelu"), self.sketch.weights(*sizes))

    def with_earlier(self, shape):
        self.sketch.then(self.pick("Add", "Sub", "Mul", "Mul", "Max", "Min"), self.pick(*self.values))

    def concat(self, shape):
        self.sketch.then("Concat", self.pick(*self.values), axis=self.axis(shape))

    def transpose(self, shape):
        mixed = [0, *(1 + self.rng.permutation(max(len(shape) - 1, 0))).tolist()]
        self.sketch.then("Transpose", perm=self.pick([0, 3, 1, 2], [0, 2, 3, 1], mixed))

    def reshape(self, shape):
        self.sketch.then(
            "Reshape", self.pick([0, -1], [0, 0, -1], [0, -1, 1, 1], [0, 2, -1, 2], [0, 1, 1, -1], [-1])
        )

    def squeeze(self, shape):
        self.since(13, self.pick("Squeeze", "Unsqueeze"), {"axes": [self.axis(shape)]})

    def slice(self, shape):
        moved = {
            "starts": self.numbers(-2, 2, 1),
            "ends": [self.pick(-1, 3, 99, -99)],
            "axes": [self.axis(shape)],
        }
        self.since(10, "Slice", moved | ({"steps": [self.pick(1, 2, -1)]} if self.sketch.opset >= 10 else {}))

    def gather(self, shape):
        self.sketch.then("Gather", self.pick(0, [1, 0], [-1, 0, 0]), axis=self.axis(shape))

    def pad(self, shape):
        before, after = (
            [0, *self.pick([0, 1, 1], [1, 1, 0], [1, 1, 1]) * self.rng.integers(-1, 3, 3)] for _ in "ab"
        )
        self.since(
            11, "Pad", {"pads": before + after}, mode=self.pick("constant", "constant", "edge", "reflect")
        )

    def grow(self, count):
        sketch = self.sketch
        steps = [self.conv, self.conv, self.pool, self.pool, self.reduce, self.product, self.activation]
        steps += [
            self.softmax,
            self.norm,
            self.with_constant,
            self.with_earlier,
            self.with_earlier,
            self.concat,
        ]
        steps += [self.transpose, self.reshape, self.squeeze, self.slice, self.gather, self.pad]
        steps += [self.transposed_conv, self.resample, self.normalise]
        while len(sketch.nodes) < count:
            source = sketch.last
            self.pick(*steps)(self.values[source].shape)
            try:
                value = run(sketch.model(), self.batch)
            except INVALID:
                value = np.zeros(0)
            if 1 < value.size < 2000 and value.size % len(self.batch) == 0 and abs(value).max() < 1e3:
                self.values[sketch.last] = value
                yield
            else:
                sketch.nodes.pop()
                sketch.last = source

    def compare(self):
        """On the last tensor, flattened in ONNX's order."""
        model, expected = self.sketch.model(), self.values[self.sketch.last].reshape(len(self.batch), -1)
        model.graph.node.add(op_type="Reshape", input=[self.sketch.last, "flat"], output=["y"])
        model.graph.initializer.add(name="flat", data_type=7, dims=[2], int64_data=[len(self.batch), -1])
        model.graph.output[0].name = "y"
        actual = outputs(
            import_model(model, "random"), self.batch.transpose(0, 3, 1, 2) if self.last else self.batch
        )
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4, err_msg=str(model.graph.node))


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_random_graphs(first_seed):
    agreed = refused = 0
    for seed in range(first_seed, first_seed + 50):
        grower = Grower(seed)
        try:
            for _ in grower.grow(6):
                grower.compare()
                agreed += 1
        except InputError as error:
            assert "malformed" not in str(error)  # noqa: PT017
            refused += 1
    assert agreed > 7 * refused
