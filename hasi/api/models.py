"""The MODEL argument: a zoo name, an ONNX file or a torch module, with its preprocessing and class names."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING

from hasi.data.classes import Classes
from hasi.data.labels import read_class_names
from hasi.data.preprocess import NO_FLAGS, PICTURE_CHANNELS, Preprocessing, PreprocessingFlags
from hasi.errors import InputError
from hasi.files import explaining
from hasi.model import zoo
from hasi.model.graph import Graph
from hasi.model.scores import Scores, scores_of
from hasi.model.simplify import logits_of
from hasi.progress import Progress, no_progress

if TYPE_CHECKING:
    from torch.nn import Module

MAX_OUTPUTS = 2**22  # of a classifier. ImageNet-21k has 22,000

_OTHER_SUFFIXES = {
    ".csv": "a topology has no weights, so it works only with the timing commands, such as `hasi simulate`",
    ".safetensors": "that holds weights alone; name their network, and pass the file with --weights",
    **dict.fromkeys(
        [".pt", ".pth", ".pt2", ".ckpt", ".pkl"],
        "PyTorch files are never opened, since they can run code; export the model with torch.onnx.export",
    ),
    **dict.fromkeys(
        [".h5", ".keras", ".pb", ".tflite"], "convert it to ONNX first, for example with tf2onnx"
    ),
}


@dataclass(frozen=True, eq=False)
class Model:
    graph: Graph
    preprocessing: Preprocessing
    labels: tuple[str, ...]  # one name for each class; none if it is not a classifier
    flags: PreprocessingFlags = NO_FLAGS  # what the user set, as opposed to the defaults
    in_zoo: bool = False
    label_offset: int = 0  # the model's class for the data's label 0
    file: Path | None = None  # if it was read from ONNX

    @cached_property
    def sha256(self) -> str:
        """What `sha256sum` says of its ONNX file, or else `Graph.sha256`."""
        if not self.file:
            return self.graph.sha256
        with explaining(f"cannot read {self.file}"), self.file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()

    @cached_property
    def scores(self) -> Scores | None:
        """What the outputs are, if it is a classifier."""
        return scores_of(self.graph)

    @cached_property
    def classes(self) -> Classes:
        """Raises InputError unless it is a classifier."""
        self.check_classifier()
        return Classes(self.labels, self.label_offset)

    @property
    def takes_pictures(self) -> bool:
        """Whether its one input is grey or colour, as the detectors need."""
        return self.graph.input_shape[0] in PICTURE_CHANNELS and len(self.graph.inputs) < 2

    def check_weights(self) -> None:
        if self.graph.missing_weights:
            raise InputError(
                f"{self.graph.name} has no weights: {self.graph.missing_weights}. Without them it works only "
                "with 'hasi inspect' and the timing commands, such as 'hasi simulate'"
            )

    def check_classifier(self) -> None:
        self.check_weights()
        if self.scores:
            return
        graph = self.graph
        shape = max(graph.shapes[graph.output], graph.shapes[logits_of(graph)], key=len)
        if len(graph.outputs) == 1:
            shape = max(shape, graph.outputs[0].shape, key=len)
        if graph.tail:
            found = (
                f"what its last {len(graph.tail.ops)} nodes decode (export it without them for class scores)"
            )
        elif len(graph.outputs) > 1:
            found = f"{len(graph.outputs)} outputs (for labels, export it with the class scores alone)"
        elif prod(shape) == 1:
            found = "one plain number (if that is the logit of two classes, end the model with a Sigmoid)"
        else:
            found = f"a {' x '.join(map(str, shape))} map"
        raise InputError(
            f"{graph.name} is not a classifier: it gives {found}, and this needs a score for each class"
        )


def load_model(
    source: "str | Path | Module | Graph",
    flags: PreprocessingFlags = NO_FLAGS,
    *,
    input_shape: Sequence[int] | None = None,
    weights: str | Path | None = None,
    labels: str | Path | None = None,
    label_offset: int = 0,
    progress: Progress = no_progress,
) -> Model:
    """Loads a zoo network by name, an ONNX file, a PyTorch module or a graph.

    A module needs `input_shape`, as (channels, height, width), and is left unchanged. An ONNX file needs it
    for dynamic sizes. `weights` is a safetensors file for a zoo network, and `labels` a file of class names.
    The data's label k is the model's class k + `label_offset`.
    """
    in_zoo = isinstance(source, str | Path) and str(source) in zoo.NETWORKS
    if input_shape is not None and (len(input_shape) != 3 or min(input_shape) < 1):
        raise InputError(f"--input-shape takes channels, height and width, not {tuple(input_shape)}")
    if weights and not in_zoo:
        raise InputError(f"--weights goes with a zoo network ({', '.join(zoo.NETWORKS)})")
    if in_zoo:
        graph = zoo.load(str(source), Path(weights) if weights else None, progress)
    elif isinstance(source, str | Path):
        graph = _read_file(Path(source), input_shape)
    else:
        graph = source if isinstance(source, Graph) else _read_module(source, input_shape)
    if input_shape is not None and len(graph.inputs) < 2 and tuple(input_shape) != graph.input_shape:
        raise InputError(f"{graph.name} takes shape {graph.input_shape}, not {tuple(input_shape)}")
    if (outputs := prod(graph.shapes[graph.output])) > MAX_OUTPUTS and scores_of(graph):
        raise InputError(f"{graph.name} has {outputs:,} outputs, past the limit of {MAX_OUTPUTS:,}")
    scale = 1.0 if any(port.takes_bytes for port in graph.inputs) else 255.0
    defaults = zoo.PREPROCESSING if in_zoo else Preprocessing(graph.input_shape, scale)
    file = Path(source).absolute() if isinstance(source, str | Path) and not in_zoo else None
    model = Model(graph, flags.apply(defaults), (), flags, in_zoo, label_offset, file)
    if labels or label_offset:
        model.check_classifier()
    classes = max(2, outputs) if model.scores else 0
    if abs(label_offset) > classes:
        raise InputError(f"--label-offset is {label_offset}, but {graph.name} has {classes} classes")
    if labels or (in_zoo and classes == zoo.CLASSES):
        return replace(model, labels=read_class_names(Path(labels or zoo.CLASS_NAMES), classes, label_offset))
    return replace(model, labels=tuple(f"class {index}" for index in range(classes)))


def _read_file(path: Path, input_shape: Sequence[int] | None) -> Graph:
    if (suffix := path.suffix.lower()) in _OTHER_SUFFIXES:
        raise InputError(f"cannot load {path} as a model: {_OTHER_SUFFIXES[suffix]}")
    if suffix != ".onnx":
        raise InputError(f"unknown model {str(path)!r}: name {', '.join(zoo.NETWORKS)} or an .onnx file")
    from hasi.model.from_onnx.importer import load_onnx

    return load_onnx(path, input_shape)


def _read_module(module: "Module", input_shape: Sequence[int] | None) -> Graph:
    from torch.nn import Module

    from hasi.model.torch_import import load_module

    if not isinstance(module, Module):
        raise InputError(f"a model is a name, a path or a torch.nn.Module, not {type(module).__name__}")
    if input_shape is None:
        raise InputError("a torch.nn.Module needs input_shape=(channels, height, width)")
    return load_module(module, input_shape)
