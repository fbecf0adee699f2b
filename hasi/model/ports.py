"""A model's inputs and outputs as its author named and shaped them, and where their values lie in the IR."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray

from hasi.model.ops import Floats, Shape


@dataclass(frozen=True, eq=False)
class Port:
    """One input or output. All inputs share the IR's input tensor, and all outputs its last tensor."""

    name: str
    positions: NDArray[np.int32]  # in the model's own shape for one image: each flat index in that tensor
    takes_bytes: bool = False  # an input of type uint8

    @classmethod
    def whole(cls, name: str, shape: Shape) -> "Port":
        return cls(name, np.arange(prod(shape), dtype=np.int32).reshape(1, *shape))

    @property
    def shape(self) -> Shape:
        """Its shape without the batch axis, which some outputs do not have."""
        return self.positions.shape[1:] if self.positions.shape[:1] == (1,) else self.positions.shape


@dataclass(frozen=True, eq=False)
class Tail:
    """The last nodes of an ONNX model, which the IR cannot express. They read the graph's outputs by name."""

    model: NDArray[np.uint8]  # a serialised ONNX model, whose outputs are all of the original's
    batched: tuple[bool, ...]  # for each output, whether its first axis is the batch
    ops: tuple[tuple[str, str], ...]  # the name and kind of each node


def pack(ports: Sequence[Port], shape: Shape, arrays: Mapping[str, NDArray], dtype: type) -> NDArray:
    """Lays out one image's array for each input as the IR's (channels, height, width) tensor."""
    packed: Floats = np.zeros(prod(shape), dtype)
    for port in ports:
        packed[port.positions.ravel()] = arrays[port.name].ravel()
    return packed.reshape(shape)
