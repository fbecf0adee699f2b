"""Reads a PyTorch module into the IR, by way of ONNX."""

import copy
import io
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from hasi.errors import InputError
from hasi.model.floating import float_outputs
from hasi.model.from_onnx import limits
from hasi.model.from_onnx.file import parse_model
from hasi.model.from_onnx.importer import import_model
from hasi.model.graph import Graph
from hasi.model.ports import pack
from hasi.model.torch_modes import own_modes
from hasi.quiet import ignoring_warnings

_OPSET = 20
_TOLERANCE = 1e-3  # of the largest output


class _Unreadable(Tensor):
    """An image, and whatever is computed from it, that Python code may not look into.

    A trace would freeze whatever that code decided for one image.
    """

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ValueError("its Python code reads values computed from the image, so it is not one fixed graph")

    __bool__ = __int__ = __index__ = __float__ = item = tolist = numpy = _refuse


@own_modes()
def load_module(module: nn.Module, input_shape: Sequence[int]) -> Graph:
    """Traces the module as it runs in evaluation mode on a (channels, height, width) image.

    It is not changed.
    """
    module = getattr(module, "_orig_mod", module)  # from torch.compile, which cannot be traced
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = module.module
    name = type(module).__name__
    exported = io.BytesIO()
    try:
        limits.check_size(input_shape)
        traced, probe = torch.randn(2, 1, *input_shape, generator=torch.Generator().manual_seed(0))
        with torch.no_grad(), torch.random.fork_rng(devices=[]), ignoring_warnings():
            twin = _copy(module).to("cpu", torch.float32).eval()
            expected = twin(probe.clone().as_subclass(_Unreadable))
            # The tracing exporter needs no further package, and is much quicker than the default one.
            torch.onnx.export(twin, (traced,), exported, opset_version=_OPSET, dynamo=False)  # type: ignore[arg-type]
    except Exception as error:  # the module is the user's code, and may raise anything
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"cannot import {name} with input shape {tuple(input_shape)}: {cause}") from error
    results = list(expected.values()) if isinstance(expected, dict) else expected
    results = [results] if isinstance(results, Tensor) else results
    if not isinstance(results, list | tuple) or not all(isinstance(each, Tensor) for each in results):
        raise InputError(f"{name} returns a {type(expected).__name__}; wrap it to return tensors alone")
    graph = import_model(parse_model(exported.getvalue(), name), name)
    image = pack(graph.inputs, graph.input_shape, {graph.inputs[0].name: probe.numpy()}, np.float32)
    actual = torch.from_numpy(np.concatenate(list(float_outputs(graph, image).values()), axis=None))
    distinct = {id(each): each for each in results}.values()  # one that is returned twice has one name
    wanted = torch.cat([each.as_subclass(Tensor).flatten().float() for each in distinct])
    if actual.shape != wanted.shape or not (actual - wanted).abs().max() <= _TOLERANCE * wanted.abs().max():
        raise InputError(
            f"{name} gives other outputs than its trace does; is it random, or does it keep state?"
        )
    return graph


def _copy(module: nn.Module) -> nn.Module:
    """Copies a module.

    Pruning and weight normalisation leave computed tensors in a module, which deepcopy alone refuses.
    """
    values = (value for part in module.modules() for value in vars(part).values())
    return copy.deepcopy(module, {id(v): v.detach().clone() for v in values if isinstance(v, Tensor)})
