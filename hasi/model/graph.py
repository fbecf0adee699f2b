"""The model IR: a typed graph with NumPy weights."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hasi.errors import InputError
from hasi.model.ops import Floats, Op, Shape
from hasi.model.ports import Port, Tail

INPUT = "input"


@dataclass(frozen=True)
class Node:
    """One operation. Its output tensor has the node's name."""

    name: str
    op: Op
    inputs: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in execution order, from the tensor `INPUT` to the last node's output.

    A model's several inputs are packed into `INPUT`, and its several outputs into a last `Collect`. Without
    `inputs` or `outputs`, those tensors are the model's own.
    """

    name: str
    input_shape: Shape  # (channels, height, width)
    nodes: tuple[Node, ...]
    batch: int = 1  # that its file fixes. Shapes and figures are for one image all the same
    inputs: tuple[Port, ...] = field(default=(), repr=False)
    outputs: tuple[Port, ...] = field(default=(), repr=False)  # with a tail, what that reads
    tail: Tail | None = field(default=None, repr=False)
    missing_weights: str = ""  # which of its file's weights are absent. Synthetic ones stand in for them
    weight_steps: Mapping[str, Floats] = field(default_factory=dict, repr=False)  # by layer, from a QDQ file
    shapes: dict[str, Shape] = field(init=False, repr=False)
    _readers: dict[str, list[Node]] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        shapes, readers = {INPUT: self.input_shape}, dict[str, list[Node]]()
        for node in self.nodes:
            if node.name in shapes:
                raise InputError(f"{self.name}: two tensors are named {node.name!r}")
            if missing := [name for name in node.inputs if name not in shapes]:
                raise InputError(f"{self.name}: node {node.name!r} reads unknown tensor {missing[0]!r}")
            try:
                shapes[node.name] = node.op.output_shape(*(shapes[name] for name in node.inputs))
            except ValueError as error:
                raise InputError(f"{self.name}: node {node.name!r} does not fit: {error}") from error
            for name in set(node.inputs):
                readers.setdefault(name, []).append(node)
        object.__setattr__(self, "shapes", shapes)
        object.__setattr__(self, "_readers", readers)

    @property
    def output(self) -> str:
        return self.nodes[-1].name

    @property
    def macs(self) -> int:
        return sum(node.op.macs(self.shapes[node.name]) for node in self.nodes)

    @property
    def learned_values(self) -> int:
        return sum(node.op.learned_values for node in self.nodes)

    @property
    def architecture(self) -> str:
        """The SHA-256 of all but the weights' values. Profiles store it, so its recipe must never change."""
        nodes = [(node.name, node.op.kind, node.inputs, vars(node.op)) for node in self.nodes]
        text = json.dumps([self.input_shape, nodes], sort_keys=True, default=_as_json)
        return hashlib.sha256(text.encode()).hexdigest()

    @property
    def sha256(self) -> str:
        """The SHA-256 of its architecture and its weights."""
        digest = hashlib.sha256(self.architecture.encode())
        for value in (value for node in self.nodes for value in vars(node.op).values()):
            if isinstance(value, np.ndarray):
                digest.update(np.ascontiguousarray(value).data)
        if self.tail:
            digest.update(self.tail.model.data)
        return digest.hexdigest()

    def readers(self, tensor: str) -> list[Node]:
        return list(self._readers.get(tensor, ()))


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.shape
    return value.item() if isinstance(value, np.generic) else vars(value)


class GraphBuilder:
    """Appends nodes; each reads the one before unless told otherwise."""

    def __init__(self, name: str, input_shape: Shape) -> None:
        self._name = name
        self._input_shape = input_shape
        self._nodes: list[Node] = []
        self.last = INPUT

    def add(self, name: str, op: Op, *inputs: str) -> str:
        self._nodes.append(Node(name, op, inputs or (self.last,)))
        self.last = name
        return name

    def build(self) -> Graph:
        return Graph(self._name, self._input_shape, tuple(self._nodes))
