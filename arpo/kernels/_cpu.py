"""The compiled back end. This module hands the addresses of contiguous tensors to C++."""

import math
import os
from collections.abc import Sequence

import torch
from torch import Tensor

from arpo.errors import ConfigError, unknown
from arpo.kernels._spec import KERNELS, HsicOptions

try:
    import arpo.kernels._native as _native
except ImportError:
    INSTRUCTION_SETS: tuple[str, ...] = ()
else:
    INSTRUCTION_SETS = _native.instruction_sets()

available = bool(INSTRUCTION_SETS)
_KERNEL_CODES = {name: code for code, name in enumerate(KERNELS)}


def _chosen_instruction_set() -> int:
    name = os.environ.get("ARPO_ISA")
    if not name or not available:
        return 0
    if name not in INSTRUCTION_SETS:
        raise ConfigError(unknown("ARPO_ISA for this processor:", name, INSTRUCTION_SETS))
    return INSTRUCTION_SETS.index(name)


instruction_set = _chosen_instruction_set()


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def _dense(tensor: Tensor) -> Tensor:
    return tensor.resolve_neg().contiguous() if tensor.is_neg() else tensor.contiguous()


def _setting(x: Tensor) -> tuple[int, int, bool]:
    return torch.get_num_threads(), instruction_set, x.dtype == torch.float64


def hsic(
    x: Tensor,
    y: Tensor,
    sigma_x: Tensor | float,
    sigma_y: Tensor | float,
    mask: Tensor | None,
    options: HsicOptions,
    wanted: Sequence[bool],
) -> tuple[Tensor, list[Tensor | None]]:
    # The names keep each copy alive until the call returns.
    x, y = _dense(x), _dense(y)
    mask = None if mask is None else mask.contiguous()
    sigmas_x, sigma_x = (_dense(sigma_x), 0.0) if isinstance(sigma_x, Tensor) else (None, sigma_x)
    sigmas_y, sigma_y = (_dense(sigma_y), 0.0) if isinstance(sigma_y, Tensor) else (None, sigma_y)
    *leading, n, width = x.shape
    value = x.new_empty(leading)
    grads = [
        torch.empty_like(like) if want else None
        for like, want in zip((x, y, value, value), wanted, strict=True)
    ]
    _native.hsic(
        value.numel(), n,
        x.data_ptr(), width, _KERNEL_CODES[options.kernel_x],
        _address(sigmas_x), sigma_x, _address(grads[0]), _address(grads[2]),
        y.data_ptr(), y.shape[-1], _KERNEL_CODES[options.kernel_y],
        _address(sigmas_y), sigma_y, _address(grads[1]), _address(grads[3]),
        _address(mask), options.unbiased, options.normalize, value.data_ptr(), *_setting(x),
    )  # fmt: skip
    return value, grads


def distances(x: Tensor, y: Tensor | None, squared: bool) -> Tensor:
    x, y = _dense(x), None if y is None else _dense(y)
    *leading, n, width = x.shape
    m = n if y is None else y.size(-2)
    out = x.new_empty(*leading, n, m)
    _native.distances(
        math.prod(leading), n, m, width, x.data_ptr(), _address(y), squared, out.data_ptr(),
        0, False, 0, 0, *_setting(x),
    )  # fmt: skip
    return out


def distances_backward(
    grad: Tensor,
    distances: Tensor,
    x: Tensor,
    y: Tensor | None,
    squared: bool,
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    x, y, distances = _dense(x), None if y is None else _dense(y), _dense(distances)
    uniform = not any(grad.stride())
    grad = grad.resolve_neg() if uniform else _dense(grad)
    n, m = distances.shape[-2:]
    grad_x = torch.empty_like(x) if wanted[0] else None
    grad_y = torch.empty_like(y) if y is not None and wanted[1] else None
    _native.distances(
        distances.numel() // (n * m), n, m, x.shape[-1], x.data_ptr(), _address(y), squared,
        distances.data_ptr(), grad.data_ptr(), uniform, _address(grad_x), _address(grad_y),
        *_setting(x),
    )  # fmt: skip
    return [grad_x, grad_y]


def median(x: Tensor, mask: Tensor | None) -> Tensor:
    x, mask = _dense(x), None if mask is None else mask.contiguous()
    *leading, n, width = x.shape
    out = x.new_empty(leading)
    _native.median(
        out.numel(), n, width, x.data_ptr(), _address(mask), out.data_ptr(), *_setting(x)
    )
    return out
