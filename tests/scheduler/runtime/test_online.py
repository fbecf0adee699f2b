from dataclasses import replace

import numpy as np
import pytest

from hasi.errors import InputError
from hasi.model.int8.arithmetic import Element
from hasi.model.ops import Window
from tests.networks import TINY, Builder, random_image, scheduler_for

SAME = Window((3, 3), pads=(1, 1, 1, 1))


def builder(size=8, channels=8):
    return Builder(np.random.default_rng(0), size, size, channels)


def layers_of(net, hardware=TINY):
    model = net.build()
    return [
        (label.op, label.output)
        for label in scheduler_for(model, hardware).program(random_image(model, 0)).layers
    ]


def test_a_look_up_a_pool_and_an_add_follow_their_convolution():
    net = builder()
    first = net.conv(8, SAME)
    net.conv(8, SAME)
    net.lookup()
    net.max_pool(SAME)
    assert [("conv", first), ("conv", net.add(first))] == layers_of(net)


def test_a_pool_whose_window_would_not_fit_runs_on_its_own():
    net = builder()
    conv = net.conv(8, SAME)
    pool = net.average_pool(Window((8, 8)))
    assert layers_of(net) == [("conv", pool)]
    assert layers_of(net, replace(TINY, weight_buffer_steps=4)) == [("conv", conv), ("avgpool", pool)]


def test_a_model_with_no_layer_that_can_be_tiled_names_the_buffer():
    net = builder(channels=512)
    net.conv(4, SAME)
    with pytest.raises(InputError, match=r"IntConv0.*input_buffer_bytes is too small"):
        scheduler_for(net.build(), replace(TINY, input_buffer_bytes=1024))


def test_a_layer_beyond_the_instruction_format_goes_to_the_host():
    net = builder(size=1)
    name = net.conv(4, Window((1, 1), stride=(300, 1), pads=(1, 0, 0, 0)))
    net.linear(3)
    plan = scheduler_for(net.build(), replace(TINY, input_buffer_bytes=1 << 20)).plan
    assert plan.spilled == {name: "its stride exceeds the instruction's limit of 255"}


def test_on_chip_thresholds_leave_the_weights_alone_and_host_masks_shrink_them():
    net = builder(channels=64)
    name = net.conv(16, SAME, element=Element.INT32)
    model = net.build()
    scheduler, image, thresholds = (
        scheduler_for(model, TINY),
        random_image(model, 0),
        {name: np.full(16, 96, np.uint8)},
    )
    dense, on_chip = scheduler.program(image), scheduler.program(image, thresholds)
    assert on_chip.weights is dense.weights
    assert not np.array_equal(on_chip.control, dense.control)
    packed = scheduler.program(image, thresholds, on_chip=False)
    assert len(packed.weights) / len(dense.weights) == pytest.approx(1 / 4 + 1 / 8, abs=0.04)


def test_a_pass_leaves_nothing_behind_for_the_next():
    net = builder()
    name = net.conv(16, SAME)
    model = net.build()
    scheduler, image = scheduler_for(model, TINY), random_image(model, 0)
    before = scheduler.program(image).image()
    scheduler.program(image, {name: np.arange(1, 17, dtype=np.uint8) * 7}, on_chip=False)
    assert np.array_equal(scheduler.program(image).image(), before)
