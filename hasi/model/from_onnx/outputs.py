"""Ends an imported graph in one tensor, and says where each of the model's outputs lies in it."""

from math import prod

import numpy as np

from hasi.model import ops
from hasi.model.from_onnx.views import View, ViewBuilder
from hasi.model.ports import Port


def end_with(builder: ViewBuilder, views: dict[str, View], *, collect: bool) -> tuple[str, tuple[Port, ...]]:
    """Returns the last tensor and a port for each view.

    One vector or map becomes that tensor itself, unless `collect` is set. Anything else stays as the layers
    left it, in a `Collect`, and only the ports put it in order.
    """
    builder.source = "output"
    (name, view), *others = views.items()
    sizes = [size for size in view.shape if size > 1]
    if not (collect or others) and (len(sizes) < 2 or builder.is_plain(view)):
        shaped = view
        if len(sizes) < 2:
            shaped = view.reshaped(1, -1)
        elif len(view.shape) != 4 or view.shape[0] != 1:  # a mask or a table of boxes is no vector
            shaped = view.reshaped(1, sizes[0], sizes[1], -1)
        last = builder.is_channels_last(shaped)
        final = builder.settle(shaped.channels_first(last))
        return final, (Port(name, builder.whole(final).channels_last(last).positions.reshape(view.shape)),)
    tensors = list(dict.fromkeys(view.tensor for view in views.values()))
    starts = np.cumsum([0, *(prod(builder.shapes[tensor]) for tensor in tensors)]).tolist()
    final = builder.add(ops.Collect(), *tensors).tensor
    builder.memory.charge(sum(view.positions.nbytes for view in views.values()))
    return final, tuple(
        Port(name, np.asarray(view.positions + starts[tensors.index(view.tensor)]))
        for name, view in views.items()
    )
