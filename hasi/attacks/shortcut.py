"""A faster form of a layer, which brings its own gradient with respect to its input."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

Layer = Callable[[Tensor], Tensor]
Backward = Callable[[Tensor, torch.Size], Tensor]  # from the output's gradient and the input's shape


def differentiable(forward: Layer, backward: Backward) -> Layer:
    return partial(_Differentiable.apply, forward, backward)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, forward: Layer, backward: Backward, x: Tensor) -> Tensor:
        context.rule, context.shape = backward, x.shape
        return forward(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        return None, None, context.rule(gradient, context.shape)
