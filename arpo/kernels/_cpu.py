"""The compiled back end. This module hands the addresses of contiguous tensors to C++.

The arguments of each native call follow the fields of its struct in csrc/api.h. C++ holds no
reference to a tensor, so every contiguous copy must keep a name until the call returns.
"""

import math
import os
from collections.abc import Sequence

import torch
from torch import Tensor

from arpo.errors import ConfigError, unknown
from arpo.kernels import _formulas
from arpo.kernels._spec import KERNELS, HsicOptions, Median

try:
    import arpo.kernels._native as _native
except ImportError:
    INSTRUCTION_SETS: tuple[str, ...] = ()
else:
    INSTRUCTION_SETS = _native.instruction_sets()

available = bool(INSTRUCTION_SETS)
_KERNEL_CODES = {name: code for code, name in enumerate(KERNELS)}
_NULL = 0


def _chosen_instruction_set() -> int:
    """Returns the index of the set that ARPO_ISA names, or else of the fastest."""
    name = os.environ.get("ARPO_ISA")
    if not name or not available:
        return 0
    if name not in INSTRUCTION_SETS:
        raise ConfigError(unknown("ARPO_ISA for this processor:", name, INSTRUCTION_SETS))
    return INSTRUCTION_SETS.index(name)


instruction_set = _chosen_instruction_set()


def _address(tensor: Tensor | None) -> int:
    return _NULL if tensor is None else tensor.data_ptr()


def _dense(tensor: Tensor) -> Tensor:
    """Returns a tensor whose memory holds its values in order, with no lazy negation."""
    return tensor.resolve_neg().contiguous() if tensor.is_neg() else tensor.contiguous()


def hsic(
    x: Tensor,
    y: Tensor,
    sigma_x: Tensor | float,
    sigma_y: Tensor | float,
    mask: Tensor | None,
    options: HsicOptions,
    wanted: Sequence[bool],
) -> tuple[Tensor, list[Tensor | None]]:
    x = _dense(x)
    y = _dense(y)
    if mask is not None:
        mask = mask.contiguous()
    # C++ takes each bandwidth as an array, and as a number that counts where the array is null.
    sigma_x_array = None
    if isinstance(sigma_x, Tensor):
        sigma_x_array = _dense(sigma_x)
        sigma_x = 0.0
    sigma_y_array = None
    if isinstance(sigma_y, Tensor):
        sigma_y_array = _dense(sigma_y)
        sigma_y = 0.0

    *leading, n, width = x.shape
    value = x.new_empty(leading)
    grad_x = torch.empty_like(x) if wanted[0] else None
    grad_y = torch.empty_like(y) if wanted[1] else None
    grad_sigma_x = torch.empty_like(value) if wanted[2] else None
    grad_sigma_y = torch.empty_like(value) if wanted[3] else None
    _native.hsic(
        value.numel(), n,
        x.data_ptr(), width, _KERNEL_CODES[options.kernel_x],
        _address(sigma_x_array), sigma_x, _address(grad_x), _address(grad_sigma_x),
        y.data_ptr(), y.shape[-1], _KERNEL_CODES[options.kernel_y],
        _address(sigma_y_array), sigma_y, _address(grad_y), _address(grad_sigma_y),
        _address(mask), options.unbiased, options.normalize, value.data_ptr(),
        torch.get_num_threads(), instruction_set, x.dtype == torch.float64,
    )  # fmt: skip
    return value, [grad_x, grad_y, grad_sigma_x, grad_sigma_y]


def distances(x: Tensor, y: Tensor | None, squared: bool) -> Tensor:
    x = _dense(x)
    if y is not None:
        y = _dense(y)
    *leading, n, width = x.shape
    m = n if y is None else y.size(-2)
    out = x.new_empty(*leading, n, m)
    _native.distances(
        math.prod(leading), n, m, width,
        x.data_ptr(), _address(y), squared, out.data_ptr(),
        _NULL, False, _NULL, _NULL,  # with no gradients, it is the forward pass
        torch.get_num_threads(), instruction_set, x.dtype == torch.float64,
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
    x = _dense(x)
    if y is not None:
        y = _dense(y)
    distances = _dense(distances)
    # sum() and mean() send one number, expanded. C++ reads it as it is, which saves a copy.
    is_uniform = not any(grad.stride())
    grad = grad.resolve_neg() if is_uniform else _dense(grad)
    n, m = distances.shape[-2:]
    grad_x = torch.empty_like(x) if wanted[0] else None
    grad_y = torch.empty_like(y) if y is not None and wanted[1] else None
    _native.distances(
        distances.numel() // (n * m), n, m, x.shape[-1],
        x.data_ptr(), _address(y), squared, distances.data_ptr(),
        grad.data_ptr(), is_uniform, _address(grad_x), _address(grad_y),
        torch.get_num_threads(), instruction_set, x.dtype == torch.float64,
    )  # fmt: skip
    return [grad_x, grad_y]


def median(x: Tensor, mask: Tensor | None) -> Median:
    return _formulas.median_of(distances(x, None, squared=False), mask)
