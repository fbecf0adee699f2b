from fractions import Fraction
from math import floor

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from hasi.model import ops
from hasi.model.floating import FloatExecutor
from hasi.model.graph import INPUT
from hasi.model.int8 import layers as q
from hasi.model.int8.arithmetic import Element
from hasi.model.int8.host import quantise_input
from hasi.model.integer import execute, execute_from, execute_layer
from hasi.model.quantise.lowering import quantise
from hasi.model.quantise.ranges import measure_ranges
from tests.float_graphs import chain, normal, small_resnet

sides, pads = st.integers(1, 3), st.integers(0, 2)
windows = st.builds(ops.Window, *[st.tuples(sides, sides)] * 3, st.tuples(pads, pads, pads, pads))
bytes_ = st.sampled_from([Element.INT8, Element.UINT8])


def random_map(rng, element, channels):
    return rng.integers(0, 256, (7, 9, channels), np.uint8).view(element.dtype)


def in_float(op, x):
    """Exact, since these sums stay far below 2**24."""
    batch = torch.from_numpy(x.astype(np.float32)).permute(2, 0, 1)[None]
    return FloatExecutor(chain(tuple(batch.shape[1:]), op=op))(batch)[0].permute(1, 2, 0).numpy()


@given(windows, bytes_, sides, sides, st.integers(0, 999))
def test_sparse_convolution_matches_torch(window, element, groups, channels, seed):
    rng, filters = np.random.default_rng(seed), 2 * groups
    x = random_map(rng, element, groups * channels)
    weight = rng.integers(-127, 128, (filters, *window.kernel, channels), np.int8)
    bias, thresholds = rng.integers(-999, 999, filters, np.int32), rng.integers(1, 129, filters, np.uint8)
    output = q.TensorType(*window.output_size(7, 9), filters, Element.INT32)
    layer = q.IntConv("conv", (INPUT,), output, weight, bias, bias * 0 + 1, bias * 0, window, groups)
    kept = np.where(abs(weight) >= thresholds[:, None, None, None], weight, 0).transpose(0, 3, 1, 2)
    expected = in_float(ops.Conv(kept.astype(np.float32), bias.astype(np.float32), window, groups), x)
    assert np.array_equal(execute_layer(layer, [x], thresholds), expected)


@given(bytes_, sides, st.integers(0, 1))
def test_padding_never_wins_a_max_pool(element, stride, pad):
    x, window = (
        random_map(np.random.default_rng(0), element, 5),
        ops.Window((2, 3), (stride, 2), pads=(pad,) * 4),
    )
    layer = q.IntMaxPool("pool", (INPUT,), q.TensorType(*window.output_size(7, 9), 5, element), window)
    assert np.array_equal(execute_layer(layer, [x]), in_float(ops.MaxPool(window), x))


def test_add_rounds_halves_up_and_saturates():
    rng = np.random.default_rng(0)
    left, right = random_map(rng, Element.INT8, 4), random_map(rng, Element.UINT8, 4)
    layer = q.IntAdd("add", ("a", "b"), q.TensorType(7, 9, 4, Element.UINT8), (24576, 16384), 14)
    exact = [Fraction(3, 2) * int(a) + int(b) for a, b in zip(left.flat, right.flat, strict=True)]
    expected = [min(max(floor(value + Fraction(1, 2)), 0), 255) for value in exact]
    assert execute_layer(layer, [left, right]).ravel().tolist() == expected


def test_a_pass_can_start_at_any_layer():
    graph, image = small_resnet(), normal(np.random.default_rng(0), 3, 12, 12)
    model = quantise(graph, measure_ranges(graph, [image]))
    x, thresholds = quantise_input(model, image), {"outer": np.full(12, 60, np.uint8)}
    dense = execute_from(model, {INPUT: x})
    start = [layer.name for layer in model.layers].index("outer")
    resumed = execute_from(model, {name: dense[name] for name in ("pool", "inner")}, thresholds, start)
    assert np.array_equal(resumed["fc"], execute(model, x, thresholds))
    assert not np.array_equal(resumed["fc"], dense["fc"])
