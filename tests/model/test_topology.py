import numpy as np
import pytest
import torch
from torch.nn import functional

from hasi.model.int8.arithmetic import Element, requantise
from hasi.model.integer import execute_layer
from hasi.model.topology import Row, Sizes, Topology
from scheduler.hardware import PRESETS
from sim.topology import time_topology


@pytest.mark.parametrize(
    ("sizes", "op", "output"),
    [
        (Sizes(224, 224, (7, 7), 3, 4, (2, 2)), "conv", (110, 110)),  # PyTorch would give 109
        (Sizes(8, 8, (1, 1), 5, 6, (2, 2)), "conv", (5, 5)),
        (Sizes(20, 13, (5, 3), 2, 3, (4, 3)), "conv", (5, 5)),
        (Sizes(9, 9, (3, 3), 4, 8, (2, 2), depthwise=True), "conv", (4, 4)),
        (Sizes(3, 3, (3, 3), 4, 4, depthwise=True), "conv", (1, 1)),
        (Sizes(10, 7, (3, 7), 2, 5, (2, 2)), "conv", (5, 1)),
        (Sizes(130, 40, (1, 40), 1, 7), "linear", (130, 1)),
        (Sizes(4, 4, (4, 4), 3, 10), "linear", (1, 1)),
    ],
)
def test_the_lowered_layer_computes_the_row_as_scale_sim_sizes_it(sizes, op, output):
    row = Row("input", 2, sizes)
    (layer,), image = row.model(3).layers, row.image(3)
    assert (sizes.op, sizes.output_shape[1:], layer.macs) == (op, output, sizes.macs)
    source = torch.from_numpy(image.reshape(sizes.height, sizes.width, -1)).permute(2, 0, 1).double()
    weight = torch.from_numpy(layer.weight.reshape(sizes.filters, *sizes.kernel, -1)).permute(0, 3, 1, 2)
    overhang = (0, sizes.stride[1] - 1, 0, sizes.stride[0] - 1)
    sums = functional.conv2d(
        functional.pad(source, overhang), weight.double(), None, sizes.stride, groups=sizes.groups
    )
    expected = requantise(sums.permute(1, 2, 0).numpy(), 1, layer.shift, Element.INT8)
    assert np.array_equal(execute_layer(layer, [image], None).reshape(expected.shape), expected)
    assert expected.std() > 5
    assert np.mean(abs(expected.astype(int)) >= 127) < 0.2


def test_a_gemm_has_a_one_pixel_kernel():
    source, window = Sizes(1024, 1600, (1, 1600), 1, 4800).lowered()
    assert (source.height * source.width, source.channels, window.kernel) == (1024, 1600, (1, 1))


def weights(sizes, seed=0, name="a"):
    return Row(name, 2, sizes).model(seed).layers[0].weight.reshape(sizes.filters, -1)


@pytest.mark.parametrize(("kept", "block"), [(1, 1), (1, 4), (2, 4), (3, 4), (5, 16), (4, 64)])
def test_every_block_keeps_exactly_n_weights(kept, block):
    sizes = Sizes(8, 8, (3, 3), 5, 12, sparsity=(kept, block))
    active = weights(sizes) != 0
    assert set(45 - active.sum(1)) == {sizes.pruned}
    for start in range(0, 45, block):
        assert set(active[:, start : start + block].sum(1)) == {min(kept, 45 - start)}
    assert len(np.unique(active, axis=0)) == (1 if kept == block else 12)


def test_weights_follow_the_seed_and_not_the_name():
    sizes = Sizes(8, 8, (3, 3), 5, 12)
    assert np.array_equal(weights(sizes), weights(sizes, name="b"))
    assert not np.array_equal(weights(sizes), weights(sizes, seed=1))


def test_a_row_past_the_limits_is_timed_as_equal_bands(monkeypatch):
    def timed(sizes):
        return time_topology(Topology("net", (Row("a", 1, sizes),)), [None], PRESETS["tiny"], 0)[0].layers[0]

    monkeypatch.setattr("hasi.model.topology.MAX_TENSOR_BYTES", 12_000)
    monkeypatch.setattr("hasi.model.topology.BAND_BYTES", 6000)
    whole, band = (Sizes(height, 20, (3, 3), 8, 8) for height in (26, 8))
    assert (whole.bands, band.bands) == (4, 1)
    assert (timed(whole).macs, timed(whole).cycles) == (whole.macs, 4 * timed(band).cycles)


def test_a_filter_too_long_for_an_accumulator_runs_in_slices():
    sizes = Sizes(1, 1, (1, 1), 138_000, 8)
    assert (sizes.runs, Row("a", 1, sizes).model(0).layers[0].macs) == (10, sizes.macs // 10)
