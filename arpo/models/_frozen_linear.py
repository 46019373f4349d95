"""Runs a frozen backbone's linear layers through oneDNN.

PyTorch sends float32 products to MKL, which on AMD processors reaches half of oneDNN's speed.
"""

import functools
import platform
from typing import Any

import torch
from torch import Tensor, nn


def _product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return _product(x, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _product(grad, ctx.weight.T, None), None, None


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if (
        not (x.is_cpu and x.dtype == weight.dtype == torch.float32)
        or weight.requires_grad
        or torch.is_autocast_enabled("cpu")
    ):
        return nn.functional.linear(x, weight, bias)
    if bias is not None and bias.requires_grad:
        return _Product.apply(x, weight, None) + bias
    return _Product.apply(x, weight, bias)


class _FrozenLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return _linear(input, self.weight, self.bias)


@functools.cache
def _replacements() -> dict[type, type]:
    from transformers.pytorch_utils import Conv1D

    def forward(self: Any, x: Tensor) -> Tensor:
        return _linear(x, self.weight.T, self.bias)

    return {nn.Linear: _FrozenLinear, Conv1D: type("Conv1D", (Conv1D,), {"forward": forward})}


def speed_up(model: nn.Module) -> None:
    on_x86 = platform.machine().lower() in ("x86_64", "amd64")
    if (
        on_x86
        and torch.backends.mkldnn.is_available()
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    ):
        for module in model.modules():
            module.__class__ = _replacements().get(type(module), type(module))
