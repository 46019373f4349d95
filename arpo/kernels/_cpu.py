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
from arpo.kernels._spec import KERNELS, HsicOptions, Median, Neighbours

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
    if not isinstance(sigma_x, float):
        sigma_x_array = _dense(sigma_x)
        sigma_x = 0.0
    sigma_y_array = None
    if not isinstance(sigma_y, float):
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


def _is_ready(x: Tensor) -> bool:
    """Returns whether C++ can read x as it is, and no gradient is asked of it."""
    return (
        type(x) is Tensor
        and not x.requires_grad
        and x.dtype is torch.float32
        and x.is_cpu
        and x.layout is torch.strided
        and x.is_contiguous()
        and not x.is_neg()
    )


def distances_if_ready(x: Tensor, y: Tensor | None, squared: bool) -> Tensor | None:
    """Returns `distances` of unchecked input, or None if that needs any conversion or a gradient.

    Between a few points, a call is all overhead. This way reads each attribute only once.
    """
    if not _is_ready(x) or not (y is None or _is_ready(y)):
        return None
    x_shape = list(x.shape)
    y_shape = x_shape if y is None else list(y.shape)
    if len(x_shape) < 2 or len(y_shape) < 2 or 0 in x_shape or 0 in y_shape:
        return None
    *leading, n, width = x_shape
    m = y_shape[-2]
    if y_shape != [*leading, m, width]:
        return None
    out = x.new_empty(*leading, n, m)
    _native.distances(
        math.prod(leading), n, m, width,
        x.data_ptr(), _address(y), squared, out.data_ptr(),
        _NULL, False, _NULL, _NULL,
        torch.get_num_threads(), instruction_set, False,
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
    x = _dense(x)
    if mask is not None:
        mask = mask.contiguous()
    *leading, n, width = x.shape
    sigma = x.new_empty(leading)
    pairs = x.new_empty((*leading, 2, 2), dtype=torch.long)
    _native.median(
        sigma.numel(), n, width,
        x.data_ptr(), _address(mask), sigma.data_ptr(), pairs.data_ptr(),
        torch.get_num_threads(), instruction_set, x.dtype == torch.float64,
    )  # fmt: skip
    return Median(sigma, pairs)


def nearest(x: Tensor, y: Tensor | None, k: int, max_norm: bool) -> Neighbours:
    x = _dense(x)
    if y is not None:
        y = _dense(y)
    *leading, n, width = x.shape
    distances = x.new_empty((*leading, n, k))
    indices = torch.empty_like(distances, dtype=torch.long)
    _native.neighbours(
        math.prod(leading), n, n if y is None else y.shape[-2], width,
        x.data_ptr(), _address(y), max_norm,
        k, distances.data_ptr(), indices.data_ptr(),
        _NULL, _NULL,  # with no radii, it finds the nearest
        torch.get_num_threads(), instruction_set, x.dtype == torch.float64,
    )  # fmt: skip
    return Neighbours(distances, indices)


def count_within(x: Tensor, y: Tensor | None, radii: Tensor, max_norm: bool) -> Tensor:
    x = _dense(x)
    if y is not None:
        y = _dense(y)
    radii = _dense(radii)
    *leading, n, width = x.shape
    counts = x.new_empty((*leading, n), dtype=torch.long)
    _native.neighbours(
        math.prod(leading), n, n if y is None else y.shape[-2], width,
        x.data_ptr(), _address(y), max_norm,
        0, _NULL, _NULL,
        radii.data_ptr(), counts.data_ptr(),
        torch.get_num_threads(), instruction_set, x.dtype == torch.float64,
    )  # fmt: skip
    return counts


def negatives(x: Tensor, y: Tensor) -> Tensor:
    x = _dense(x)
    y = _dense(y)
    *leading, n, width = x.shape
    log_sums = x.new_empty((*leading, n))
    _native.negatives(
        math.prod(leading), n, y.shape[-2], width,
        x.data_ptr(), y.data_ptr(), log_sums.data_ptr(),
        _NULL, _NULL, _NULL,  # with no gradients, it is the forward pass
        torch.get_num_threads(), instruction_set, x.dtype == torch.float64,
    )  # fmt: skip
    return log_sums


def negatives_backward(
    grad: Tensor, log_sums: Tensor, x: Tensor, y: Tensor
) -> tuple[Tensor, Tensor]:
    x = _dense(x)
    y = _dense(y)
    grad = _dense(grad)
    log_sums = _dense(log_sums)
    *leading, n, width = x.shape
    grad_x = torch.empty_like(x)
    grad_y = torch.empty_like(y)
    _native.negatives(
        math.prod(leading), n, y.shape[-2], width,
        x.data_ptr(), y.data_ptr(), log_sums.data_ptr(),
        grad.data_ptr(), grad_x.data_ptr(), grad_y.data_ptr(),
        torch.get_num_threads(), instruction_set, x.dtype == torch.float64,
    )  # fmt: skip
    return grad_x, grad_y
