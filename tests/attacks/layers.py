import numpy as np

from hasi.model import ops


def conv(filters, channels, kernel, stride=(1, 1), pads=(0, 0), dilation=(1, 1), groups=1):
    rng = np.random.default_rng(0)
    weight = rng.normal(0, (channels * np.prod(kernel)) ** -0.5, (filters, channels, *kernel))
    window = ops.Window(kernel, stride, dilation, pads * 2)
    return ops.Conv(np.float32(weight), np.float32(rng.normal(0, 0.3, filters)), window, groups)


def worst_error(exact, rounded):
    assert exact.shape == rounded.shape
    return ((exact - rounded).flatten(1).norm(dim=1) / exact.flatten(1).norm(dim=1)).max()
