"""How large an imported model may be. Sizes are for one image, and are checked before allocating."""

from collections.abc import Sequence
from math import prod

MAX_FILE_BYTES = 2**31  # protobuf's own limit
MAX_NODES = 50_000  # DenseNet-121 has 1,746
MAX_TENSOR_VALUES = 2**26  # VGG16's largest feature map has 3 million
MAX_TOTAL_VALUES = 2**32  # of all feature maps; VGG16's have 29 million
MAX_OPERATIONS = 2**40  # multiply-adds and pooled values; VGG16 has 15 billion
MAX_CONSTANT_VALUES = 2**29  # VGG16's largest matrix has 103 million
MAX_PORTS = 1000  # inputs, or outputs
MAX_TAIL_VALUES = 2**28  # that the nodes of a tail make for one image
MAX_RESIZE_PROBES = 2**23  # finding an antialiased Resize's weights takes the square of its shrinking
MAX_HOST_PRODUCTS = 2**30  # multiply-adds of a matrix product on constants or in a tail
MAX_BOX_PAIRS = 2**22  # that one non-maximum suppression may compare
MAX_RESIZED_SIDE = 2**16
MAX_IMPORT_BYTES = 2**32  # constants, their copies and tables of positions; VGG16 takes a quarter


def check_size(shape: Sequence[int], limit: int = MAX_TENSOR_VALUES) -> None:
    sizes = [int(size) for size in shape]
    if min(sizes, default=0) < 0:
        raise ValueError(f"a tensor has the negative size {min(sizes)}")
    if prod(max(size, 1) for size in sizes) > limit:  # NumPy may fill one axis before it meets an empty one
        raise ValueError(f"a tensor of shape {sizes} is past the limit of {limit:,} values")


class Budget:
    """A running total that must stay within a limit."""

    def __init__(self, limit: int, unit: str) -> None:
        self._limit, self._unit, self._spent = limit, unit, 0

    def charge(self, amount: int) -> None:
        self._spent += amount
        if self._spent > self._limit:
            raise ValueError(f"it takes the model past the limit of {self._limit:,} {self._unit}")
