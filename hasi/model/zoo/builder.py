"""Builds a graph from the tensors of a safetensors file."""

from math import prod
from pathlib import Path

import numpy as np

from hasi.errors import InputError
from hasi.model import ops
from hasi.model.graph import GraphBuilder
from hasi.model.weights import read_weights

RELU = ops.Activation("relu")


class Builder(GraphBuilder):
    """Adds layers whose parameters it takes from a state dict."""

    def __init__(self, name: str, input_shape: ops.Shape, file: Path) -> None:
        super().__init__(name, input_shape)
        self.tensors = read_weights(file)
        self.mismatch = f"{file} does not hold {name} weights"

    def filters(self, key: str) -> tuple[int, int]:
        """Returns the count and the side of a stored convolution's filters."""
        shape = self._stored(f"{key}.weight").shape
        return shape[0], shape[-1]

    def _stored(self, key: str) -> ops.Floats:
        if key not in self.tensors or not self.tensors[key].ndim:
            raise InputError(f"{self.mismatch}: it has no tensor {key!r}")
        return self.tensors[key]

    def take(self, key: str, *shape: int) -> ops.Floats:
        """Takes a stored tensor of this shape.

        The first size may be -1. The others may be split, as timm stores VGG's fully connected layers.
        """
        tensor = self._stored(key)
        del self.tensors[key]
        if (
            not tensor.size
            or shape[0] not in (-1, *tensor.shape[:1])
            or prod(tensor.shape[1:]) != prod(shape[1:])
        ):
            raise InputError(f"{self.mismatch}: {key!r} has shape {tensor.shape}")
        return tensor.reshape(shape)

    def conv(
        self, name: str, key: str, shape: tuple[int, int, int], stride: int = 1, *source: str, groups: int = 1
    ) -> str:
        """Adds a convolution. `shape` is (filters, channels, kernel side). Padding keeps the size."""
        filters, channels, side = shape
        weight = self.take(f"{key}.weight", filters, channels, side, side)
        has_bias = f"{key}.bias" in self.tensors
        bias = self.take(f"{key}.bias", filters) if has_bias else np.zeros(filters, np.float32)
        window = ops.Window((side, side), (stride, stride), pads=(side // 2,) * 4)
        return self.add(name, ops.Conv(weight, bias, window, groups), *source)

    def batch_norm(self, key: str, channels: int) -> str:
        gamma, beta, mean, variance = (
            self.take(f"{key}.{part}", channels) for part in ("weight", "bias", "running_mean", "running_var")
        )
        self.tensors.pop(f"{key}.num_batches_tracked", None)
        return self.add(key, ops.Affine.from_batch_norm(gamma, beta, mean, variance, 1e-5))

    def linear(self, name: str, key: str, features: int) -> str:
        weight = self.take(f"{key}.weight", -1, features)
        return self.add(name, ops.Linear(weight, self.take(f"{key}.bias", len(weight))))

    def activate(self, op: ops.Activation = RELU) -> str:
        return self.add(f"{self.last}.{op.kind}", op)
