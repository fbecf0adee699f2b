"""ONNX tensors as views of IR tensors.

The IR knows only (channels, height, width) and (features,). Transposes, reshapes and slices therefore add no
node: they rearrange a view's table of positions, and the op that reads the view settles the difference.
That is how a channels-last model becomes a plain one.
"""

from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray

from hasi.model import ops
from hasi.model.from_onnx import limits
from hasi.model.graph import INPUT, Node

_INDEX_BYTES = 40  # of a Python int in a tuple


class UnsupportedError(ValueError):
    """A valid use of an op that the IR cannot express. After the last weights, it goes into the tail."""


@dataclass(frozen=True, eq=False)
class View:
    tensor: str
    positions: NDArray[
        np.int32
    ]  # in the ONNX shape for a batch of one: each element's flat index in `tensor`

    @property
    def shape(self) -> ops.Shape:
        return self.positions.shape

    @property
    def size(self) -> int:
        return self.positions.size

    def transposed(self, *axes: int) -> "View":
        return View(self.tensor, self.positions.transpose(axes))

    def reshaped(self, *shape: int) -> "View":
        return View(self.tensor, self.positions.reshape(shape))

    def channels_first(self, was_last: bool) -> "View":
        return self.transposed(0, 3, 1, 2) if was_last else self

    def channels_last(self, wanted: bool) -> "View":
        return self.transposed(0, 2, 3, 1) if wanted else self


class ViewBuilder:
    """Collects IR nodes, named after `source`, the ONNX node being converted.

    Most tables are strided windows on one counting array, and their strides tell their layout. Any other has
    to be read whole, which is charged to `memory`.
    """

    def __init__(self, input_shape: ops.Shape, memory: limits.Budget) -> None:
        limits.check_size(input_shape)
        self.nodes: dict[str, Node] = {}
        self.shapes = {INPUT: input_shape}
        self.source = ""
        self.memory = memory
        self._layers = limits.Budget(limits.MAX_NODES, "nodes")
        self._values = limits.Budget(limits.MAX_TOTAL_VALUES, "values in all feature maps")
        self._operations = limits.Budget(limits.MAX_OPERATIONS, "operations for an image")
        self._counting = [np.arange(0, dtype=np.int32)]  # earlier views still use the shorter ones
        self._moves: dict[tuple[ops.Op, str], str] = {}

    def whole(self, tensor: str) -> View:
        size = prod(self.shapes[tensor])
        if len(self._counting[-1]) < size:
            self._counting.append(np.arange(1 << (size - 1).bit_length(), dtype=np.int32))
        return View(tensor, self._counting[-1][:size].reshape(1, *self.shapes[tensor]))

    def add(self, op: ops.Op, *inputs: str) -> View:
        return self.whole(self._append(self.source, op, inputs))

    def move(self, op: ops.Op, tensor: str) -> str:
        """Adds, once, an op that only moves values. The source's name is left for the op that computes."""
        if (op, tensor) not in self._moves:
            self._moves[op, tensor] = self._append(
                f"{self.source}.{type(op).__name__.lower()}", op, (tensor,)
            )
        return self._moves[op, tensor]

    def _append(self, name: str, op: ops.Op, inputs: tuple[str, ...]) -> str:
        shape = op.output_shape(*(self.shapes[tensor] for tensor in inputs))
        limits.check_size(shape)
        self._layers.charge(1)
        self._values.charge(prod(shape))
        self._operations.charge(prod(shape) * op.taps)
        if name in self.shapes:
            name = f"{name}_{len(self.nodes)}"
        while name in self.shapes:
            name += "_"
        self.shapes[name], self.nodes[name] = shape, Node(name, op, inputs)
        return name

    def charge_if_copied(self, view: View) -> None:
        if not self._counts(view):
            self.memory.charge(view.positions.nbytes)

    def _counts(self, view: View) -> bool:
        return any(view.positions.base is counting for counting in self._counting)

    def is_transposition(self, view: View) -> bool:
        """Whether it is its whole tensor, with at most the axes split, joined or reordered."""
        forwards = all(n == 1 or step > 0 for n, step in zip(view.shape, view.positions.strides, strict=True))
        return forwards and view.size == prod(self.shapes[view.tensor]) and self._counts(view)

    def _in_order(self, view: View) -> bool:
        if self.is_transposition(view):
            return view.positions.flags.c_contiguous
        self.memory.charge(view.positions.nbytes)
        return np.array_equal(view.positions.ravel(), self.whole(view.tensor).positions.ravel())

    def covering(self, view: View) -> View:
        """Returns an equal view that holds each value of its tensor once, so an op can work on the tensor."""
        if self.is_transposition(view):
            return view
        self.memory.charge(view.positions.nbytes)
        if (
            view.size
            == prod(self.shapes[view.tensor])
            == np.count_nonzero(np.bincount(view.positions.ravel()))
        ):
            return view
        if len(view.shape) == 4 and view.shape[0] == 1:
            last = self.is_channels_last(view)
            return self.whole(self.settle(view.channels_first(last))).channels_last(last)
        return self.whole(self.settle(view.reshaped(1, -1))).reshaped(*view.shape)

    def arrange(self, covering: View, values: np.ndarray) -> np.ndarray:
        """Broadcasts `values` against a covering view, into the shape and order of that view's tensor."""
        spread, shape = np.broadcast_to(values, covering.shape), self.shapes[covering.tensor]
        if self.is_transposition(covering):
            result = spread.transpose(np.argsort(covering.positions.strides)[::-1]).reshape(shape)
        else:
            result = np.empty(shape, values.dtype)
            result.reshape(-1)[covering.positions] = spread
        self.memory.charge(0 if np.may_share_memory(result, values) else result.nbytes)
        return result

    def runs_along_channels(self, transposition: View, axis: int) -> bool:
        """Whether that axis of the view is its tensor's channels."""
        channels, *sides = self.shapes[transposition.tensor]
        stride = transposition.positions.strides[axis] // transposition.positions.itemsize
        return (transposition.shape[axis], stride) == (channels, prod(sides))

    def is_channels_last(self, view: View) -> bool:
        return len(view.shape) == 4 and not self._is_map(view) and self._is_map(view.channels_first(True))

    def is_plain(self, view: View) -> bool:
        """Whether `settle` needs no table of every position for it, in one of the two usual layouts."""
        if len(view.shape) == 4 and view.shape[0] == 1:
            return self._in_order(view) or self._is_map(view) or self.is_channels_last(view)
        return self._in_order(view)

    def _is_map(self, view: View) -> bool:
        shape = (1, *self.shapes[view.tensor], 1, 1)[:4]
        return (view.shape == shape and self._in_order(view)) or self._block(view) is not None

    def settle(self, view: View) -> str:
        """Returns an IR tensor with exactly the view's shape and order."""
        if len(view.shape) not in (2, 4) or view.shape[0] != 1:
            raise UnsupportedError(
                f"it reads shape {list(view.shape)}, not one feature map or vector for each image"
            )
        tensor, shape = view.tensor, view.shape[1:]
        if not self._in_order(view):
            if (steps := self._block(view)) is None:
                self.memory.charge(view.size * _INDEX_BYTES)
                tensor = self.flattened(tensor)
                steps = [ops.SelectChannels(tuple(view.positions.ravel().tolist()))]
            for step in steps:
                tensor = self.move(step, tensor)
        if len(shape) == 1:
            return self.flattened(tensor)
        return tensor if self.shapes[tensor] == shape else self.move(ops.Unflatten(shape), tensor)

    def flattened(self, tensor: str) -> str:
        return tensor if len(self.shapes[tensor]) == 1 else self.move(ops.Flatten(), tensor)

    def _block(self, view: View) -> list[ops.Op] | None:
        """Finds the choice of channels, crop and subsampling that make the view, if those are enough."""
        whole, table = self.whole(view.tensor).positions[0], view.positions[0]
        if table.ndim != 3 or whole.ndim != 3:
            return None
        channels = np.unravel_index(table[:, 0, 0], whole.shape)[0]
        rows = np.unravel_index(table[0, :, 0], whole.shape)[1].tolist()
        columns = np.unravel_index(table[0, 0, :], whole.shape)[2].tolist()
        down, across = (line[1] - line[0] if len(line) > 1 else 1 for line in (rows, columns))
        if min(down, across) < 1:
            return None
        self.memory.charge(table.nbytes + len(channels) * _INDEX_BYTES)
        window = whole[:, rows[0] : rows[-1] + 1 : down, columns[0] : columns[-1] + 1 : across]
        if window.shape[1:] != table.shape[1:] or not np.array_equal(table, window[channels]):
            return None
        steps: list[ops.Op] = []
        if not np.array_equal(channels, np.arange(len(whole))):
            steps.append(ops.SelectChannels(tuple(channels.tolist())))
        bottom, right = (
            min(0, rows[-1] + down - whole.shape[1]),
            min(0, columns[-1] + across - whole.shape[2]),
        )
        if any(crop := (-rows[0], -columns[0], bottom, right)):
            steps.append(ops.Pad(crop))
        if (down, across) != (1, 1):
            steps.append(ops.MaxPool(ops.Window((1, 1), (down, across))))
        return steps
