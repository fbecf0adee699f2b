"""A classifier as a PyTorch module, for attacks, scans and training."""

from collections.abc import Collection, Mapping
from copy import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from hasi.data.preprocess import Preprocessing
from hasi.model import ops
from hasi.model.floating import FloatExecutor
from hasi.model.graph import INPUT, Graph, Node
from hasi.model.int8.layers import QuantisedModel, Thresholds
from hasi.model.scores import Scores, scores_of
from hasi.model.simplify import fold_batch_norm, pool_before_activation, up_to_logits


class TorchModel(nn.Module):
    """Takes pictures of (count, channels, height, width), RGB or grey from 0 to 1, and gives logits.

    It preprocesses the pictures itself. Its weights are frozen, and shared with the graph where they can be,
    unless it is `trainable`. `to_graph` returns the model with the weights that training left. `scores`
    says what the outputs are, for a graph that does not show it.
    """

    gain: Tensor
    offset: Tensor

    def __init__(
        self,
        graph: Graph,
        preprocessing: Preprocessing,
        device: str = "cpu",
        dtype: torch.dtype = torch.float32,
        *,
        trainable: bool = False,
        scores: Scores | None = None,
    ) -> None:
        super().__init__()
        self.source = fold_batch_norm(graph)
        self.graph = pool_before_activation(up_to_logits(self.source))  # what is run
        self._scores, self._bgr = scores or scores_of(graph) or Scores.LOGITS, preprocessing.bgr
        self._dtype = dtype
        mean, std = (
            torch.tensor(values).view(-1, 1, 1) for values in (preprocessing.mean, preprocessing.std)
        )
        self.register_buffer("gain", (255 / preprocessing.scale / std).to(device))
        self.register_buffer("offset", (-mean / std).to(device))
        self.executor = FloatExecutor(self.graph, device)
        self.weights = nn.ParameterList()
        for name, arrays in self.executor.parameters.items():
            held = (self._laid_out(array.clone() if trainable else array) for array in arrays)
            self.executor.parameters[name] = tuple(nn.Parameter(array, trainable) for array in held)
            self.weights.extend(self.executor.parameters[name])

    def forward(self, pictures: Tensor) -> Tensor:
        return self.trace(pictures, ())[0]

    def trace(self, pictures: Tensor, wanted: Collection[str]) -> tuple[Tensor, dict[str, Tensor]]:
        """Returns the logits and the `wanted` tensors of `graph`."""
        inputs = torch.addcmul(self.offset, pictures.flip(1) if self._bgr else pictures, self.gain)
        tensors = self.executor.run({INPUT: self._laid_out(inputs)}, {*wanted, self.graph.output})
        return self.resume({self.graph.output: tensors[self.graph.output]}), tensors

    def resume(self, tensors: Mapping[str, Tensor]) -> Tensor:
        """Returns the logits, running only the nodes that follow these tensors."""
        outputs = self.executor.run(tensors, [self.graph.output])[self.graph.output]
        return self._scores.logits(outputs.flatten(1).float(), torch)

    def sparsified(self, model: QuantisedModel, thresholds: Thresholds) -> "TorchModel":
        """Returns a copy without the weights that its int8 form, `model`, drops at these thresholds."""
        other = copy(self)
        other.executor = copy(self.executor)
        other.executor.parameters, other.executor.kernels = dict(self.executor.parameters), {}
        for layer in (layer for layer in model.convolutions if layer.name in thresholds):
            weight, bias = self.executor.parameters[layer.name]
            kept = np.abs(layer.weight).view(np.uint8) >= thresholds[layer.name][:, None, None, None]
            mask = torch.from_numpy(kept).to(weight.device).permute(0, 3, 1, 2).reshape(weight.shape)
            other.executor.parameters[layer.name] = weight * mask, bias
        return other

    def to_graph(self) -> Graph:
        """Returns the whole model, its final softmax included, with BatchNorm folded away."""

        def trained(node: Node) -> Node:
            if node.name not in self.executor.parameters:
                return node
            first, second = (
                array.detach().float().cpu().contiguous().numpy().copy()
                for array in self.executor.parameters[node.name]
            )
            if isinstance(node.op, ops.Weighted):
                return replace(node, op=replace(node.op, weight=first, bias=second))
            return replace(node, op=ops.Affine(first, second))

        return replace(self.source, nodes=tuple(map(trained, self.source.nodes)))

    def _laid_out(self, tensor: Tensor) -> Tensor:
        layout = torch.channels_last if tensor.dim() == 4 else torch.contiguous_format
        return tensor.to(self._dtype).contiguous(memory_format=layout)
