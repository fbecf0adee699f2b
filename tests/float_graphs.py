"""Small float graphs with seeded random weights."""

from dataclasses import replace

import numpy as np
import torch

from hasi.model import ops
from hasi.model.floating import FloatExecutor
from hasi.model.graph import INPUT, GraphBuilder, Node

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


def uneven_network(seed, channels=8, side=8):
    """Random blocks whose inner channels differ 300-fold in size, as those of mobile networks do."""
    rng, net = np.random.default_rng(seed), GraphBuilder(f"uneven{seed}", (3, side, side))
    kinds = [RELU, ops.Activation("clip", (0, 6)), ops.Activation("leaky_relu", (0.1,))]
    kinds += map(ops.Activation, ("silu", "hard_swish", "gelu"))
    net.add("stem", conv(rng, channels, 3))
    for block, kind in enumerate(rng.permutation(["depthwise", "gate", "residual", "concat", "pool"])[:3]):
        source, sizes = net.last, np.float32(np.exp(rng.uniform(np.log(0.01), np.log(3), channels)))
        net.add(f"{block}.conv", conv(rng, channels, channels, side=1))
        net.add(f"{block}.spread", ops.Affine(sizes, 0 * sizes))
        wide = net.add(f"{block}.activation", kinds[rng.integers(len(kinds))])
        if kind == "gate":
            net.add(f"{block}.pool", ops.AvgPool(ops.Window((side, side))))
            net.add(f"{block}.squeeze", ops.Affine(1 / sizes, 0 * sizes))
            net.add(f"{block}.gate", ops.Activation("sigmoid"))
            net.add(f"{block}.product", ops.Multiply(), wide, net.last)
        elif kind == "residual":
            net.add(f"{block}.other", ops.Affine(sizes, 0 * sizes), source)
            net.add(f"{block}.add", ops.Add(), wide, net.last)
        elif kind == "concat":
            net.add(f"{block}.concat", ops.Concat(), source, wide)
            net.add(f"{block}.half", ops.SelectChannels(tuple(range(channels, 2 * channels))))
        elif kind == "pool":
            net.add(f"{block}.pool", ops.MaxPool(ops.Window((3, 3), pads=(1, 1, 1, 1))))
        reader = conv(rng, channels, channels, groups=channels if kind == "depthwise" else 1)
        scales = sizes[:, None, None, None] if kind == "depthwise" else sizes[:, None, None]
        net.add(f"{block}.reader", replace(reader, weight=reader.weight / scales))
    return net.build()


def on_a_pedestal(graph, tensor):
    """The same function, with one tensor riding on an offset so large that 8 bits lose it."""
    ones, nodes = np.ones(graph.shapes[tensor][0], np.float32), []
    for node in graph.nodes:
        nodes.append(
            replace(node, inputs=tuple("lowered" if each == tensor else each for each in node.inputs))
        )
        if node.name == tensor:
            nodes.append(Node("raised", ops.Affine(ones, 1e4 * ones), (tensor,)))
            nodes.append(Node("pedestal", RELU, ("raised",)))
            nodes.append(Node("lowered", ops.Affine(ones, -1e4 * ones), ("pedestal",)))
    return replace(graph, nodes=tuple(nodes))
