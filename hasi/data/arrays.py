"""Data that is already a model's input: arrays named after its inputs, which skip preprocessing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hasi.data.dataset import ImageSet, Row
from hasi.data.preprocess import ModelInput, Pixels
from hasi.errors import InputError
from hasi.model.graph import INPUT
from hasi.model.ops import Shape
from hasi.model.ports import Port, pack


def for_inputs(images: ImageSet, ports: Sequence[Port], shape: Shape) -> ImageSet:
    """Returns a set whose samples read as a model with these inputs needs them. `shape` is its IR's input.

    Named arrays are checked against the inputs now. Pictures stay as they are.
    """
    ports, samples, checked = ports or [Port.whole(INPUT, shape)], [], set[int]()
    for sample in images:
        if isinstance(row := sample.source, Row):
            if id(row.arrays) not in checked:
                checked.add(id(row.arrays))
                _check(row, ports)
            sample = replace(sample, source=_Packed(row, ports, shape))
        elif len(ports) > 1 and not isinstance(row, _Packed):
            raise InputError(f"the model has several inputs, so give an .npz with {_wanted(ports)}")
        samples.append(sample)
    return replace(images, samples=tuple(samples))


def holds_arrays(images: ImageSet) -> bool:
    """Says whether any sample is a model's input itself, and so no picture."""
    return any(isinstance(sample.source, Row | _Packed) for sample in images)


@dataclass(frozen=True, eq=False)
class _Packed:
    row: Row
    ports: Sequence[Port]
    shape: Shape

    def __call__(self) -> Pixels:
        row = self.row
        arrays: Mapping[str, NDArray] = {
            port.name: row.arrays[port.name].read(row.index) for port in self.ports
        }
        with np.errstate(over="ignore"):
            values = pack(self.ports, self.shape, arrays, np.float32)
        if not np.isfinite(values).all():
            raise InputError(f"{row.path}[{row.index}] holds NaN or infinity")
        return np.moveaxis(values, 0, 2).view(ModelInput)


def _wanted(ports: Sequence[Port]) -> str:
    return ", ".join(f"{port.name!r} of shape {' x '.join(map(str, ('N', *port.shape)))}" for port in ports)


def _check(row: Row, ports: Sequence[Port]) -> None:
    for port in ports:
        array = row.arrays.get(port.name)
        if not array or array.shape not in (port.shape, port.positions.shape):
            raise InputError(
                f"{row.path} holds {row.contents}; the model needs uint8 'images', or {_wanted(ports)}"
            )
