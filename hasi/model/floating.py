"""Runs the IR in float32 with PyTorch: with gradients, and from any node onward."""

from collections.abc import Callable, Collection, Mapping

import torch
from torch import Tensor
from torch.nn import functional

from hasi.model import ops
from hasi.model.ending import Ending, Outputs, output_ports
from hasi.model.graph import INPUT, Graph, Node


def _quantise(x: Tensor, step: float, low: float, high: float) -> Tensor:
    """Rounds to a QDQ file's grid. The gradient passes straight through the rounding."""
    steps = (x / step).clamp(low, high)
    return (steps + (steps.round() - steps).detach()) * step


ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "relu": torch.relu,
    "clip": torch.clamp,
    "elu": functional.elu,
    "celu": functional.celu,
    "selu": lambda x, alpha, gamma: gamma * functional.elu(x, alpha),
    "leaky_relu": functional.leaky_relu,
    "sigmoid": torch.sigmoid,
    "silu": functional.silu,
    "tanh": torch.tanh,
    "softsign": functional.softsign,
    "softplus": functional.softplus,
    "mish": functional.mish,
    "erf": torch.erf,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "hard_sigmoid": lambda x, slope, offset: (x * slope + offset).clamp(0, 1),
    "hard_swish": functional.hardswish,
    "quantise": _quantise,
}


def _padded(x: Tensor, window: ops.Window, value: float = 0.0) -> Tensor:
    top, left, bottom, right = window.pads
    return functional.pad(x, (left, right, top, bottom), value=value) if any(window.pads) else x


def _convolve(x: Tensor, op: ops.Conv, weight: Tensor, bias: Tensor) -> Tensor:
    window, padding = op.window, op.window.pads[:2]
    if padding != window.pads[2:]:
        x, padding = _padded(x, window), (0, 0)
    return functional.conv2d(x, weight, bias, window.stride, padding, window.dilation, op.groups)


def _average(x: Tensor, op: ops.AvgPool) -> Tensor:
    def mean(values: Tensor) -> Tensor:
        return functional.avg_pool2d(_padded(values, op.window), op.window.kernel, op.window.stride)

    return mean(x) if op.counts_padding else mean(x) / mean(torch.ones_like(x[:1, :1]))


def _normalise(x: Tensor, op: ops.Normalise) -> Tensor:
    groups = x.reshape(len(x), op.groups, x.shape[1] // op.groups, -1)
    variance, mean = torch.var_mean(groups, 2 if op.by_pixel else (2, 3), correction=0, keepdim=True)
    return ((groups - mean) * torch.rsqrt(variance + op.epsilon)).reshape(x.shape)


def _resize(x: Tensor, op: ops.Resize) -> Tensor:
    for axis in (op.rows, op.columns):  # each turn interpolates the height, and swaps it with the width
        taps = x[:, :, torch.tensor(axis.sources, device=x.device)]
        x = (taps * x.new_tensor(axis.weights)[..., None]).sum(3).transpose(2, 3)
    return x


def _depth_to_space(x: Tensor, op: ops.DepthToSpace) -> Tensor:
    (count, channels, height, width), (top, left, bottom, right) = x.shape, op.crop
    blocks = x[:, torch.from_numpy(op.sources(channels)).to(x.device)].permute(0, 3, 4, 1, 5, 2)
    whole = blocks.reshape(count, -1, height * op.block[0], width * op.block[1])
    return whole[:, :, top : -bottom or None, left : -right or None]


class FloatExecutor:
    """A graph as a function of batched tensors. On the CPU it shares the graph's weights."""

    def __init__(self, graph: Graph, device: str = "cpu") -> None:
        self.graph = graph
        self.kernels: Mapping[str, Callable[[Tensor], Tensor]] = {}  # by node, faster forms of some layers
        self.parameters: dict[str, tuple[Tensor, ...]] = {}
        for node in graph.nodes:
            match node.op:
                case ops.Conv(first, second) | ops.Linear(first, second) | ops.Affine(first, second):
                    self.parameters[node.name] = tuple(
                        torch.from_numpy(a).to(device) for a in (first, second)
                    )

    def __call__(self, batch: Tensor) -> Tensor:
        return self.run({INPUT: batch}, [self.graph.output])[self.graph.output]

    def run(self, given: Mapping[str, Tensor], wanted: Collection[str]) -> dict[str, Tensor]:
        """Returns the `wanted` tensors, running only the nodes that lie between them and the `given` ones."""
        needed, pending = set(wanted), []
        for node in reversed(self.graph.nodes):
            if node.name in needed and node.name not in given:
                pending.append(node)
                needed.update(node.inputs)
        pending.reverse()
        last_reader = {name: node for node in pending for name in node.inputs}
        tensors = dict(given)
        for node in pending:
            tensors[node.name] = self._apply(node, [tensors[name] for name in node.inputs])
            for name in set(node.inputs):
                if last_reader[name] is node and name not in wanted:
                    del tensors[name]
        return {name: tensors[name] for name in wanted}

    def _apply(self, node: Node, inputs: list[Tensor]) -> Tensor:
        x = inputs[0]
        if kernel := self.kernels.get(node.name):
            return kernel(x)
        match node.op:
            case ops.Conv():
                return _convolve(x, node.op, *self.parameters[node.name])
            case ops.Linear():
                return functional.linear(x, *self.parameters[node.name])
            case ops.Affine():
                scale, shift = (p.view(-1, *[1] * (x.dim() - 2)) for p in self.parameters[node.name])
                return torch.addcmul(shift, x, scale)
            case ops.Activation(kind, parameters):
                return ACTIVATIONS[kind](x, *parameters)
            case ops.Softmax(log):
                return x.log_softmax(dim=1) if log else x.softmax(dim=1)
            case ops.LocalResponseNorm(size, alpha, beta, bias):
                return functional.local_response_norm(x, size, alpha, beta, bias)
            case ops.MaxPool(window):
                padded = _padded(x, window, -torch.inf)
                return functional.max_pool2d(padded, window.kernel, window.stride, 0, window.dilation)
            case ops.AvgPool():
                return _average(x, node.op)
            case ops.Add():
                return x + inputs[1]
            case ops.Multiply():
                return x * inputs[1]
            case ops.Concat():
                return torch.cat(inputs, dim=1)
            case ops.Flatten():
                return x.flatten(1)
            case ops.Unflatten(shape):
                return x.reshape(-1, *shape)
            case ops.SelectChannels(channels):
                return x[:, list(channels)]
            case ops.Pad((top, left, bottom, right), mode, value):
                return functional.pad(x, (left, right, top, bottom), mode, value)
            case ops.Normalise():
                return _normalise(x, node.op)
            case ops.Resize():
                return _resize(x, node.op)
            case ops.DepthToSpace():
                return _depth_to_space(x, node.op)
            case ops.Collect():
                return torch.cat([each.flatten(1) for each in inputs], dim=1)
        raise AssertionError(f"no float implementation of {node.op}")


def float_outputs(graph: Graph, image: ops.Floats) -> Outputs:
    """Returns the model's own outputs, after any tail, for one (channels, height, width) input."""
    with torch.no_grad():
        last = FloatExecutor(graph)(torch.from_numpy(image)[None])
    whole = Ending(((graph.output, graph.shapes[graph.output]),), (), output_ports(graph), graph.tail)
    return whole(last.numpy().ravel())
