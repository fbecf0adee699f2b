"""The float model as an attacker uses it: pixels in, logits and their gradients out."""

from collections.abc import Mapping
from copy import copy

import torch
from torch import Tensor

from hasi.attacks import int8, winograd
from hasi.attacks.settings import PRECISIONS
from hasi.attacks.shortcut import Layer
from hasi.data.preprocess import Preprocessing
from hasi.errors import InputError
from hasi.model.arithmetic import WEIGHT_LIMIT
from hasi.model.floating import FloatExecutor
from hasi.model.graph import Graph, Node
from hasi.model.matmul import has_exact_int8_kernel
from hasi.model.quantised import Thresholds
from hasi.model.simplify import fold_batch_norm, pool_before_activation, up_to_logits


class _Executor(FloatExecutor):
    shortcuts: Mapping[str, Layer | None] = {}  # by node

    def _apply(self, node: Node, inputs: list[Tensor]) -> Tensor:
        shortcut = self.shortcuts.get(node.name)
        return shortcut(*inputs) if shortcut else super()._apply(node, inputs)


class Network:
    """Takes (images, height, width, channels) with pixels from 0 to 1."""

    def __init__(
        self, graph: Graph, preprocessing: Preprocessing, device: str = "cpu", precision: str = "float32"
    ) -> None:
        if precision not in PRECISIONS:
            raise InputError(f"--precision takes {', '.join(PRECISIONS)}, not {precision!r}")
        if precision == "int8" and not (device == "cpu" and has_exact_int8_kernel()):
            raise InputError("--precision int8 needs --device cpu, and a processor with VNNI")
        self.device, self._preprocessing = device, preprocessing
        self._dtype = torch.float32 if precision == "float32" else torch.bfloat16
        graph = pool_before_activation(fold_batch_norm(up_to_logits(graph)))
        self._mean, self._std = (
            torch.tensor(values, device=device) for values in (preprocessing.mean, preprocessing.std)
        )
        self._executor = _Executor(graph, device)
        self._executor.parameters = {
            name: tuple(map(self._converted, arrays)) for name, arrays in self._executor.parameters.items()
        }
        if precision == "int8":
            self._executor.shortcuts = {node.name: int8.layer(node.op) for node in graph.nodes}
        elif precision == "float32" and device == "cpu":
            self._executor.shortcuts = {
                node.name: winograd.layer(node.op, graph.shapes[node.name]) for node in graph.nodes
            }
        self._peaks: dict[str, Tensor] = {}

    def _converted(self, tensor: Tensor) -> Tensor:
        layout = torch.channels_last if tensor.dim() == 4 else torch.contiguous_format
        return tensor.to(self._dtype).contiguous(memory_format=layout)

    def __call__(self, images: Tensor) -> Tensor:
        ordered = images.flip(3) if self._preprocessing.bgr else images
        inputs = (ordered * (255 / self._preprocessing.scale) - self._mean) / self._std
        return self._executor(self._converted(inputs.permute(0, 3, 1, 2))).flatten(1).float()

    def thinned(self, thresholds: Thresholds) -> "Network":
        """Without the weights that the int8 model drops at these thresholds."""
        parameters = dict(self._executor.parameters)
        for name, steps in thresholds.items():
            weight, bias = parameters[name]
            magnitude = weight.abs()
            if name not in self._peaks:
                self._peaks[name] = magnitude.amax(tuple(range(1, weight.dim())), keepdim=True).float()
            peaks = self._peaks[name]
            least = (torch.tensor(steps, device=self.device).view(peaks.shape) - 0.5) * peaks / WEIGHT_LIMIT
            parameters[name] = (magnitude.ge_(least.to(self._dtype)).mul_(weight), bias)
        return self._with(parameters)

    def _with(self, parameters: Mapping[str, tuple[Tensor, ...]]) -> "Network":
        other = copy(self)
        other._executor = copy(self._executor)
        other._executor.parameters, other._executor.shortcuts = dict(parameters), {}
        return other


def lead(logits: Tensor, targets: Tensor) -> Tensor:
    """How far each target's logit is above the best of the others. Carlini and Wagner's f is its negative."""
    return logits.gather(1, targets[:, None])[:, 0] - _rivals(logits, targets).amax(1)


def smooth_lead(logits: Tensor, targets: Tensor) -> Tensor:
    """`lead`, with a gradient that pushes down all close rivals at once instead of one a step."""
    smooth = logits.gather(1, targets[:, None])[:, 0] - _rivals(logits, targets).logsumexp(1)
    return smooth + (lead(logits, targets) - smooth).detach()


def _rivals(logits: Tensor, targets: Tensor) -> Tensor:
    return logits.scatter(1, targets[:, None], -torch.inf)
