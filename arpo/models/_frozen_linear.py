"""Runs a frozen backbone's linear layers through oneDNN.

PyTorch sends float32 products to MKL, which on AMD processors reaches half of oneDNN's speed.
"""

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


class _FrozenLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if (
            input.is_cpu
            and input.dtype == self.weight.dtype == torch.float32
            and not self.weight.requires_grad
        ):
            return _Product.apply(input, self.weight, self.bias)
        return super().forward(input)


def speed_up(model: nn.Module) -> None:
    on_x86 = platform.machine().lower() in ("x86_64", "amd64")
    if (
        on_x86
        and torch.backends.mkldnn.is_available()
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    ):
        for module in model.modules():
            if type(module) is nn.Linear:
                module.__class__ = _FrozenLinear
