"""From a file's bytes to a ModelProto, or a message that says what the file is instead."""

from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from hasi.errors import InputError
from hasi.model.from_onnx import limits

LFS_POINTER = b"version https://git-lfs"

_OTHER_FILES = {
    LFS_POINTER: "a Git LFS pointer; fetch the model with `git lfs pull`",
    b"/annex/objects": "a git-annex pointer; fetch the model with `git annex get`",
    b"PK\x03\x04": "a zip archive, as PyTorch and Keras save them; unpack it, or export the model to ONNX",
    b"\x80": "a pickle, which is never opened; export the model to ONNX",
    b"\x89HDF": "an HDF5 file, as Keras saves them; export the model to ONNX",
    b"\x1f\x8b": "compressed with gzip; unpack it",
    b"<": "a web page; download the raw file",
}
_VERSION_TAG = b"\x08"  # a model starts with its `ir_version`
_GRAPH_FIELD, _NODE_FIELD = 7, 1
_VARINT, _LENGTH_PREFIXED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # protobuf's wire types


def read_model(path: Path) -> onnx.ModelProto:
    if not path.is_file():
        raise InputError(f"there is no model file {path}")
    try:
        if path.stat().st_size > limits.MAX_FILE_BYTES:
            raise InputError(f"{path} is over {limits.MAX_FILE_BYTES >> 30} GiB, which no ONNX file can be")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    return parse_model(data, str(path))


def parse_model(data: bytes, label: str) -> onnx.ModelProto:
    if not data:
        raise InputError(f"{label} is empty")
    for start, kind in _OTHER_FILES.items():
        if data[:256].lstrip().startswith(start):
            raise InputError(f"{label} is not an ONNX file: it is {kind}")
    try:
        _check_node_count(memoryview(data), label)
        model = onnx.load_model_from_string(data)
    except (DecodeError, LookupError) as error:
        problem = "cut short or damaged; copy it again" if data[:1] == _VERSION_TAG else "not an ONNX file"
        raise InputError(f"{label} is {problem}") from error
    if not model.graph.node or not model.opset_import:
        lacking = "opset" if model.graph.node else "nodes"
        raise InputError(f"{label} is not an ONNX file, or is cut short: it has no {lacking}")
    return model


def _check_node_count(data: memoryview, label: str) -> None:
    """Counts in the raw bytes, because a parsed node can take a hundred times its size in the file."""
    nodes = 0
    for entries, is_node in enumerate(_entries(data)):
        nodes += is_node
        if nodes > limits.MAX_NODES or entries > 5 * limits.MAX_NODES:
            raise InputError(f"{label} is past the limit of {limits.MAX_NODES:,} nodes and their tensors")


def _entries(model: memoryview) -> Iterator[bool]:
    """Yields, for each field of the model and of its graph, whether it is a node."""
    for number, body in _fields(model):
        yield False
        if number == _GRAPH_FIELD:
            yield from (inner == _NODE_FIELD for inner, _ in _fields(body))


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    while message:
        tag, message = _varint(message)
        number, kind = divmod(tag, 8)
        if kind in (_VARINT, _LENGTH_PREFIXED):
            value, message = _varint(message)
            length = value if kind == _LENGTH_PREFIXED else 0
        else:
            length = _FIXED_BYTES[kind]
        if not number or length > len(message):
            raise DecodeError
        yield number, message[:length]
        message = message[length:]


def _varint(data: memoryview) -> tuple[int, memoryview]:
    value = 0
    for index, byte in enumerate(data[:10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, data[index + 1 :]
    raise DecodeError
