"""What a converter is given. It returns a node's results, or raises ValueError for a use that it refuses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hasi.model import ops
from hasi.model.from_onnx import limits
from hasi.model.from_onnx.views import UnsupportedError, View, ViewBuilder

Value = View | np.ndarray

MIXES_IMAGES = "it would mix the images of the batch; export the model with a batch of one"


@dataclass(frozen=True)
class Call:
    """One ONNX node, with its inputs looked up.

    A model is imported as it runs on one image. Where the file fixes a larger `batch`, a view's first axis
    stands for the whole batch, and no op may touch it.
    """

    op_type: str
    inputs: list[Value | None]
    attributes: dict[str, Any]
    outputs: int
    opset: int
    batch: int
    builder: ViewBuilder

    def view(self, index: int = 0) -> View:
        if not isinstance(value := self.inputs[index], View):
            raise UnsupportedError(f"its input {index} must be computed from the image")
        return value

    def constant(self, index: int, attribute: str = "", default: Any = None) -> Any:
        """Returns a constant input, which older opsets keep in an attribute."""
        value = self.inputs[index] if index < len(self.inputs) else None
        if isinstance(value, View):
            raise UnsupportedError(f"its input {index} must be constant")
        if (value := self.attributes.get(attribute, default) if value is None else value) is None:
            raise ValueError(f"its input {index} is missing")
        return value

    def floats(self, index: int, default: Any = None) -> ops.Floats:
        return finite(np.array(self.constant(index, default=default), np.float32, order="C"))

    def integers(self, index: int, attribute: str = "", default: Any = None) -> list[int]:
        """Axes or sizes."""
        values = np.asarray(self.constant(index, attribute, default))
        limits.check_size(values.shape, limits.MAX_NODES)
        return [int(value) for value in values.ravel()]

    def axis(self, axis: int, rank: int | None = None) -> int:
        """Returns an axis that the op works along, counted from the front."""
        rank = len(self.view().shape) if rank is None else rank
        if not -rank <= axis < rank:
            raise ValueError(f"its axis {axis} is out of range")
        if axis % rank == 0 and self.batch > 1:
            raise ValueError(MIXES_IMAGES)
        return axis % rank

    def broadcast(self, view: View, other: Sequence[int]) -> View:
        shape = np.broadcast_shapes(view.shape, other)
        limits.check_size(shape)
        if self.batch > 1 and (len(shape) != len(view.shape) or shape[0] != 1):
            raise ValueError(MIXES_IMAGES)
        return view if shape == view.shape else View(view.tensor, np.broadcast_to(view.positions, shape))


Converter = Callable[[Call], Value | Sequence[Value]]


def finite(values: ops.Floats) -> ops.Floats:
    if not values.size or not np.isfinite([values.min(), values.max()]).all():
        raise ValueError("its weights are empty, or hold NaN or infinity")
    return values
