"""The last nodes of a model that the IR cannot express, such as a detector's decoding, kept as ONNX.

The host runs them in float, one at a time, so that no result is made before its size has been checked.
"""

from collections.abc import Sequence
from math import prod

import numpy as np
import onnx
from onnx import TensorProto, TypeProto, helper, numpy_helper

from hasi.errors import InputError
from hasi.model.from_onnx import limits, reference
from hasi.model.from_onnx.layout import FLOAT_TYPES
from hasi.model.from_onnx.views import View
from hasi.model.ops import Floats
from hasi.model.ports import Tail

TailValue = View | np.ndarray | TypeProto  # a tensor that the tail computes is known only by its type

_FIRST_OPSET = 7  # where broadcasting became NumPy's


class TailBuilder:
    def __init__(self, opset: int) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.views: dict[str, View] = {}  # what it reads from the IR
        self._constants: dict[str, np.ndarray] = {}
        self._opset = opset

    def add(self, node: onnx.NodeProto, inputs: dict[str, TailValue]) -> list[TailValue]:
        """Takes a node of `reference.OPS`, and returns its results. Raises ValueError if it is malformed."""
        if self._opset < _FIRST_OPSET:
            raise ValueError(f"the host runs such a node only from opset {_FIRST_OPSET} on")
        given = {name: _typed(value) for name, value in inputs.items()}
        first = given[node.input[0]]
        shape = reference.known_shape(first) if isinstance(first, TypeProto) else None
        if node.op_type == "Shape" and not node.attribute and shape is not None:
            return [np.array(shape, np.int64)]
        if node.op_type == "Cast" and any(
            each.name == "to" and each.i in FLOAT_TYPES for each in node.attribute
        ):
            node = helper.make_node("Cast", node.input, node.output, node.name, to=TensorProto.FLOAT)
        results = reference.infer(node, given, self._opset)
        for result in results:
            limits.check_size([size.dim_value for size in result.tensor_type.shape.dim])
        reference.evaluator(node, self._opset)
        self.nodes.append(node)
        self._keep(inputs)
        return list(results)

    def build(self, outputs: dict[str, TailValue], batched: Sequence[bool]) -> Tail:
        """`batched` says which outputs the file declares with a batch axis.

        Their inferred sizes count first.
        """
        self._keep(outputs)
        reads, writes = (list(map(helper.make_empty_tensor_value_info, n)) for n in (self.views, outputs))
        constants = [numpy_helper.from_array(array, name) for name, array in self._constants.items()]
        body = helper.make_graph(self.nodes, "tail", reads, writes, constants)
        model = helper.make_model(body, opset_imports=[helper.make_opsetid("", self._opset)])
        flags = []
        for value, declared in zip(map(_typed, outputs.values()), batched, strict=True):
            sizes = value.tensor_type.shape.dim if isinstance(value, TypeProto) else []
            leading = value.shape[:1] if isinstance(value, np.ndarray) else [s.dim_value for s in sizes[:1]]
            flags.append(leading[0] == 1 if any(leading) else declared)
        ops = tuple((reference.node_name(node), node.op_type.lower()) for node in self.nodes)
        return Tail(np.frombuffer(model.SerializeToString(), np.uint8), tuple(flags), ops)

    def _keep(self, values: dict[str, TailValue]) -> None:
        for name, value in values.items():
            if isinstance(value, View):
                self.views[name] = value
            elif isinstance(value, np.ndarray):
                self._constants[name] = _as_float32(value)


def _as_float32(array: np.ndarray) -> np.ndarray:
    """Converts floats of any width, since the IR's tensors that a tail reads are float32."""
    return array.astype(np.float32) if array.dtype.kind == "f" else array


def _typed(value: TailValue) -> np.ndarray | TypeProto:
    if isinstance(value, View):
        return helper.make_tensor_type_proto(TensorProto.FLOAT, value.shape)
    return _as_float32(value) if isinstance(value, np.ndarray) else value


def run_tail(tail: Tail, inputs: dict[str, Floats]) -> dict[str, Floats]:
    """Returns the model's outputs for one image, without their batch axis."""
    model = onnx.load_model_from_string(tail.model.tobytes())
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer} | inputs
    opset, budget = model.opset_import[0].version, limits.Budget(limits.MAX_TAIL_VALUES, "values in its tail")
    for node in model.graph.node:
        with reference.blaming(f"the host cannot run {reference.describe(node)}"), np.errstate(all="ignore"):
            if node.domain not in ("", "ai.onnx") or node.op_type not in reference.OPS:
                raise ValueError("unsupported op")
            given = {name: values[name] for name in node.input if name}
            for result in (types := reference.infer(node, given, opset)):
                if (shape := reference.known_shape(result)) is None:
                    if node.op_type not in reference.SELECTING:
                        raise ValueError("the size of its result is not known in advance")
                    shape = [max(array.size * array.ndim for array in given.values())]  # at most
                limits.check_size(shape)
                budget.charge(prod(shape))
            values.update(
                zip(filter(None, node.output), reference.run(node, given, opset, types), strict=False)
            )
    outputs = {}
    for entry, batched in zip(model.graph.output, tail.batched, strict=True):
        value = values[entry.name].astype(np.float32)
        if batched and value.shape[:1] != (1,):
            raise InputError(
                f"output {entry.name!r} has shape {list(value.shape)}, where its file declares a batch"
            )
        outputs[entry.name] = value[0] if batched else value
    return outputs
