"""Small float graphs with seeded random weights."""

import numpy as np
import torch

from hasi.model import ops
from hasi.model.floating import FloatExecutor
from hasi.model.graph import INPUT, GraphBuilder

RELU = ops.Activation("relu")


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def conv(rng, filters, channels, side=3, groups=1):
    weight = normal(rng, filters, channels // groups, side, side) * (2 * groups / channels) ** 0.5 / side
    return ops.Conv(
        weight, normal(rng, filters) / 10, ops.Window((side, side), pads=(side // 2,) * 4), groups
    )


def linear(rng, outputs, inputs):
    return ops.Linear(normal(rng, outputs, inputs) / inputs**0.5, normal(rng, outputs) / 10)


def batch_norm(rng, channels):
    gain = rng.uniform(0.5, 1.5, channels) * rng.choice([-1, 1], channels)
    return ops.Affine(gain.astype(np.float32), normal(rng, channels) / 4)


def chain(shape, **operations):
    builder = GraphBuilder("chain", shape)
    for name, op in operations.items():
        builder.add(name, op)
    return builder.build()


def small_resnet(seed=0):
    """Takes 3 x 12 x 12 to 10 logits."""
    rng, net = np.random.default_rng(seed), GraphBuilder("small", (3, 12, 12))
    net.add("stem", conv(rng, 12, 3))
    net.add("norm", batch_norm(rng, 12))
    net.add("stem.relu", RELU)
    shortcut = net.add("pool", ops.MaxPool(ops.Window((2, 2), (2, 2))))
    net.add("inner", conv(rng, 18, 12))
    net.add("inner.relu", RELU)
    branch = net.add("outer", conv(rng, 12, 18))
    net.add("add", ops.Add(), branch, shortcut)
    net.add("add.relu", RELU)
    net.add("average", ops.AvgPool(ops.Window((2, 2), (2, 2))))
    net.add("flatten", ops.Flatten())
    net.add("fc", linear(rng, 10, 12 * 3 * 3))
    return net.build()


def pruned(graph, share):
    """Zeroes that share of each filter's weights, the smallest first, in place."""
    for node in graph.nodes:
        if isinstance(node.op, ops.Conv):
            sizes = abs(node.op.weight)
            node.op.weight[sizes <= np.quantile(sizes, share, axis=(1, 2, 3), keepdims=True)] = 0
    return graph


def pictures(count, seed=0):
    """Blocky 12 x 12 RGB images, which differ enough for `small_resnet` to tell them apart."""
    coarse = np.random.default_rng(seed).integers(0, 256, (count, 3, 3, 3), np.uint8)
    return coarse.repeat(4, axis=1).repeat(4, axis=2)


def classifier(seed=0):
    """`small_resnet`, with its last layer fitted so that it spreads `pictures` over all its classes."""
    graph = small_resnet(seed)
    inputs = {INPUT: torch.tensor(pictures(200, seed=99)).permute(0, 3, 1, 2) / 255}
    features = FloatExecutor(graph).run(inputs, ["flatten"])["flatten"].numpy()
    mean, last = features.mean(0), graph.nodes[-1].op
    directions = np.linalg.svd(features - mean, full_matrices=False)[2][:5]  # which int8 keeps best
    directions *= np.sign(directions.sum(1, keepdims=True)) / (features @ directions.T).std(0)[:, None]
    last.weight[:] = 3 * np.concatenate([directions, -directions])
    last.bias[:] = -last.weight @ mean
    return graph
