"""HSIC with a kernel of the user's own: a function, or a precomputed matrix."""

import functools

import torch
from torch import Tensor

from arpo.errors import InputError, require
from arpo.estimators import _inputs
from arpo.estimators._centring import double_centred, u_centred
from arpo.estimators._low_rank import Kernel, KernelFunction
from arpo.kernels import cast_like, in_float64, safe_sqrt

KernelChoice = str | KernelFunction
PRECOMPUTED = "precomputed"


def is_custom(kernel: KernelChoice) -> bool:
    return callable(kernel) or kernel == PRECOMPUTED


def gram(x: Tensor, kernel: KernelChoice) -> Tensor:
    """Returns the (..., n, n) matrices. A function is called on one batch item at a time."""
    n = x.shape[-2]
    matrices = x
    if callable(kernel):
        items = [_call(kernel, rows, rows) for rows in x.reshape(-1, *x.shape[-2:])]
        matrices = torch.stack(items).view(*x.shape[:-1], n)
    _check_matrices(matrices)
    return matrices


def as_kernel(x: Tensor, kernel: KernelChoice) -> Kernel:
    if callable(kernel):
        return Kernel(x, functools.partial(_call, kernel))
    _check_matrices(x)
    return Kernel(x, None)


def take(x: Tensor, kernel: KernelChoice, rows: Tensor) -> Tensor:
    """Returns these rows of x, and of a precomputed matrix the same columns too."""
    if kernel != PRECOMPUTED or _inputs.is_labels(x):
        return x[..., rows, :]
    _check_square(x)
    return x[..., rows, :][..., rows]


def hsic(gram_x: Tensor, gram_y: Tensor, *, unbiased: bool, normalize: bool) -> Tensor:
    """Returns HSIC from two (..., n, n) matrices."""
    n = gram_x.shape[-1]
    require(n >= 4 or not unbiased, f"Unbiased HSIC needs at least 4 rows, got {n}.")
    centre = u_centred if unbiased else double_centred
    centred_x = centre(in_float64(gram_x))
    centred_y = centre(in_float64(gram_y))
    value = (centred_x * centred_y).sum((-2, -1))
    if normalize:
        scale = safe_sqrt(centred_x.square().sum((-2, -1)) * centred_y.square().sum((-2, -1)))
        value = value / scale.masked_fill(scale == 0, 1)
    else:
        value = value / (n * (n - 3) if unbiased else n * n)
    return cast_like(value, _inputs.zero_like(gram_x, gram_y))


def _call(function: KernelFunction, first: Tensor, second: Tensor) -> Tensor:
    values = torch.as_tensor(function(first, second)).to(first)
    require(
        values.shape == (len(first), len(second)),
        f"A kernel must map (n, d) and (m, d) rows to (n, m) values. For {tuple(first.shape)} and "
        f"{tuple(second.shape)} it gave {tuple(values.shape)}.",
    )
    return values


def _check_square(matrices: Tensor) -> None:
    require(
        matrices.shape[-2] == matrices.shape[-1],
        f"A precomputed kernel must be an (n, n) matrix, got shape {tuple(matrices.shape)}.",
    )


def _check_matrices(matrices: Tensor) -> None:
    _check_square(matrices)
    values = matrices.detach()
    if (values - values.mT).abs_().max() > 1e-3 * values.abs().max():
        raise InputError("A kernel must be symmetric: k(a, b) must equal k(b, a).")
