"""Small float networks made of the blocks of well-known ones. Each takes 3 x 12 x 12."""

import numpy as np

from hasi.model import ops
from hasi.model.from_onnx.resampling import resize
from hasi.model.graph import GraphBuilder
from tests.float_graphs import RELU, batch_norm, conv, linear

SIDE = 12
GLOBAL = ops.AvgPool(ops.Window((SIDE, SIDE)))
SAME = ops.Window((3, 3), pads=(1, 1, 1, 1))


def network(block):
    """`block` goes between a stem and a classifier, and keeps its 16 channels."""
    rng, net = np.random.default_rng(0), GraphBuilder(block.__name__, (3, SIDE, SIDE))
    net.add("stem", conv(rng, 16, 3))
    block(rng, net, net.add("stem.relu", RELU))
    net.add("head", conv(rng, 4, 16, side=1))
    net.add("flatten", ops.Flatten())
    net.add("fc", linear(rng, 10, 4 * SIDE * SIDE))
    return net.build()


def inverted_residual(rng, net, start):
    """MobileNetV2's."""
    for name, op in (("expand", conv(rng, 48, 16, side=1)), ("depthwise", conv(rng, 48, 48, groups=48))):
        net.add(name, op)
        net.add(f"{name}.norm", batch_norm(rng, 48))
        net.add(f"{name}.relu6", ops.Activation("clip", (0, 6)))
    net.add("sum", ops.Add(), start, net.add("project", conv(rng, 16, 48, side=1)))


def squeeze_and_excite(rng, net, start):
    """MobileNetV3's and EfficientNet's."""
    net.add("depthwise", conv(rng, 16, 16, side=5, groups=16))
    features = net.add("swish", ops.Activation("hard_swish"))
    net.add("squeeze", GLOBAL)
    net.add("vector", ops.Flatten())
    net.add("reduce", linear(rng, 4, 16))
    net.add("reduce.relu", RELU)
    net.add("excite", linear(rng, 16, 4))
    net.add("gate", ops.Activation("sigmoid"))
    net.add("gated", ops.Multiply(), features, net.add("map", ops.Unflatten((16, 1, 1))))
    net.add("sum", ops.Add(), net.add("project", conv(rng, 16, 16, side=1)), start)


def split_and_shuffle(rng, net, start):
    """ShuffleNetV2's."""
    kept = net.add("left", ops.SelectChannels(tuple(range(8))), start)
    net.add("right", ops.SelectChannels(tuple(range(8, 16))), start)
    net.add("depthwise", conv(rng, 8, 8, groups=8))
    net.add("grouped", conv(rng, 8, 8, side=1, groups=2))
    net.add("join", ops.Concat(), kept, net.add("grouped.relu", RELU))
    net.add("shuffle", ops.SelectChannels(tuple(np.arange(16).reshape(2, 8).T.ravel().tolist())))


def inception(rng, net, start):
    branches = [net.add("wide", conv(rng, 5, 16), start), net.add("narrow", conv(rng, 6, 16, side=1), start)]
    net.add("reduce", conv(rng, 5, 16, side=1), start)
    net.add("join", ops.Concat(), *branches, net.add("average", ops.AvgPool(SAME, counts_padding=False)))
    net.add("norm", batch_norm(rng, 16))


def every_host_op(rng, net, start):
    net.add("lrn", ops.LocalResponseNorm(5, 0.5, 0.75, 1.0))
    net.add("mirror", ops.Pad((2, 1, 0, 1), "reflect"))
    net.add("crop", ops.Pad((-1, -1, -1, -1)))
    features = net.add("middle", conv(rng, 16, 16))
    net.add("gated", ops.Multiply(), features, net.add("attention", ops.Softmax()))
    net.add("folded", ops.Unflatten((64, SIDE // 2, SIDE // 2)))
    net.add("norm", batch_norm(rng, 64))
    net.add("sum", ops.Add(), net.add("unfolded", ops.Unflatten((16, SIDE, SIDE))), start)


def decoder(rng, net, start):
    """A U-Net's, with each way to enlarge a map."""
    coarse = net.add("down", ops.MaxPool(ops.Window((2, 2), (2, 2))))
    net.add("phases", conv(rng, 24, 16, side=1))
    net.add("phases.relu", RELU)
    spread = net.add("spread", ops.DepthToSpace((2, 3), crop=(0, 2, 0, 4)))
    nearest = net.add("nearest", resize(SIDE // 2, SIDE // 2, scales=(2.0, 2.0)), coarse)
    net.add("narrow", conv(rng, 8, 16), coarse)
    net.add("shuffled", ops.DepthToSpace((2, 2), interleaved=True))
    net.add("shrunk", resize(SIDE, SIDE, sizes=(7, 9), mode="linear"))
    smooth = net.add("smooth", resize(7, 9, sizes=(SIDE, SIDE), mode="cubic"))
    net.add("join", ops.Concat(), start, spread, nearest, smooth)
    net.add("mix", conv(rng, 16, 38))


def normalisations(rng, net, start):
    """ConvNeXt's layer normalisation, then instance and group normalisation."""
    for name, groups, by_pixel in (("layer", 1, True), ("instance", 16, False), ("group", 4, False)):
        net.add(name, conv(rng, 16, 16))
        net.add(f"{name}.norm", ops.Normalise(groups, by_pixel, 1e-5))
        net.add(f"{name}.affine", batch_norm(rng, 16))
        net.add(f"{name}.relu", RELU)


def rounded(rng, net, start):
    """A QDQ file's residual block, with zero points of each kind."""
    start = net.add("unsigned", ops.Activation("quantise", (0.03, 0, 255)))
    net.add("expand", conv(rng, 16, 16))
    net.add("offset", ops.Activation("quantise", (0.04, -100, 155)))
    net.add("swish", ops.Activation("hard_swish"))
    net.add("lopsided", ops.Activation("quantise", (0.02, -20, 235)))
    net.add("project", conv(rng, 16, 16))
    net.add("sum", ops.Add(), start, net.add("symmetric", ops.Activation("quantise", (0.04, -128, 127))))
    net.add("shifted", ops.Activation("quantise", (0.05, -110, 145)))


BLOCKS = {
    block.__name__.replace("_", " "): network(block)
    for block in (
        inverted_residual,
        squeeze_and_excite,
        split_and_shuffle,
        inception,
        every_host_op,
        decoder,
        normalisations,
        rounded,
    )
}
