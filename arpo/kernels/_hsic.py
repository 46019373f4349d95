"""The Hilbert-Schmidt independence criterion.

HSIC is one number for each batch item, so a back end returns its gradients with it, while the
tiles are still in cache. The backward pass only scales them.
"""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from arpo.errors import InputError, unknown
from arpo.kernels import _inputs, _plain
from arpo.kernels._bandwidth import RULES, bandwidth
from arpo.kernels._dispatch import Route, backend, bare_apply, implementation, route
from arpo.kernels._spec import BY_MEDIAN, KERNELS, MEDIAN_ROWS, SCALED_KERNELS, HsicOptions

_NO_GRADIENTS = (False, False, False, False)


def hsic(
    x: Tensor,
    y: Tensor,
    sigma_x: Tensor | float | str = 1.0,
    sigma_y: Tensor | float | str = 1.0,
    unbiased: bool = False,
    *,
    kernel_x: str = "rbf",
    kernel_y: str = "rbf",
    normalize: bool = False,
    mask: Tensor | None = None,
) -> Tensor:
    """Returns HSIC between the rows of `x` and `y`, using memory linear in their number.

    Args:
        x: (..., n, dx), or (n,) for one feature. Integers are labels, and may be (..., n).
        y: (..., n, dy), likewise. Leading dimensions broadcast.
        sigma_x: The bandwidth: a number, a tensor that broadcasts to (...) and may need a
            gradient, or a rule of `bandwidth`. The gradient in `x` passes through a rule too.
        sigma_y: The same for `y`.
        unbiased: The U-statistic (Eq. 31) in place of tr(KHLH) / n^2.
        kernel_x: With r = |a - b|: "rbf", exp(-r^2 / (2 sigma^2)); "laplace", exp(-r / sigma);
            "imq", (1 + r^2 / sigma^2)^(-1/2); "linear", a . b; "distance", -r; or "label", 1 for
            equal rows and otherwise 0. Integer input always takes "label".
        kernel_y: The same for `y`.
        normalize: Divides by sqrt(HSIC(x, x) HSIC(y, y)). A constant input gives 0.
        mask: (..., n), True for the rows that count. A group with too few rows gives 0.

    Returns:
        (...), in float32 unless an input is float64. NaN where a row holds NaN or infinity.

    Example:
        >>> x, y = torch.randn(2, 5, 100, 3)
        >>> hsic(x, y, sigma_x=1.0, sigma_y=1.0).shape
        torch.Size([5])
    """
    original_x = x
    original_y = y
    if not (_inputs.are_plain(x, y) and kernel_x in SCALED_KERNELS and kernel_y in SCALED_KERNELS):
        x, y, kernel_x, kernel_y = _converted(x, y, kernel_x, kernel_y)
    *_, n, x_width = x.shape
    *_, m, y_width = y.shape
    fewest = 4 if unbiased else 1
    if n != m or n < fewest or x_width == 0 or y_width == 0:
        raise InputError(
            f"{'Unbiased ' if unbiased else ''}HSIC needs equally many rows in x and y, at least "
            f"{fewest}, with a feature or more. Got shapes {tuple(original_x.shape)} and "
            f"{tuple(original_y.shape)}."
        )
    if mask is not None:
        x, mask = _inputs.with_mask(x, mask)
        x, y = _inputs.align(x, y)

    call_route = route(x, y, sigma_x, sigma_y, mask)
    fuse_median = call_route is Route.DIRECT and n <= MEDIAN_ROWS
    if kernel_x in SCALED_KERNELS:
        sigma_x = _as_bandwidth("sigma_x", sigma_x, x, mask, fuse_median)
    else:
        sigma_x = 1.0
    if kernel_y in SCALED_KERNELS:
        sigma_y = _as_bandwidth("sigma_y", sigma_y, y, mask, fuse_median)
    else:
        sigma_y = 1.0
    if x.numel() == 0:
        return x.sum((-2, -1)) + y.sum((-2, -1))  # an empty batch, with a graph

    options = HsicOptions(kernel_x, kernel_y, bool(unbiased), bool(normalize))
    if call_route is Route.PLAIN:
        return _plain.hsic(x, y, sigma_x, sigma_y, mask, options)
    if call_route is Route.OPERATOR:
        return _apply_operator(x, y, sigma_x, sigma_y, mask, options)
    if torch.is_grad_enabled():
        return _apply_direct(x, y, sigma_x, sigma_y, mask, options)
    value, _grads = implementation(x).hsic(x, y, sigma_x, sigma_y, mask, options, _NO_GRADIENTS)
    return value


def _converted(
    x: Tensor, y: Tensor, kernel_x: str, kernel_y: str
) -> tuple[Tensor, Tensor, str, str]:
    """Returns x and y as rows of one dtype with equal leading dimensions, then their kernels."""
    _inputs.check_tensor("x", x)
    _inputs.check_tensor("y", y)
    x_points, kernel_x = _as_points(_inputs.with_features(x, y), kernel_x)
    y_points, kernel_y = _as_points(_inputs.with_features(y, x), kernel_y)
    dtype = _inputs.compute_dtype(x_points, y_points)
    x, y = _inputs.align(_inputs.cast(x_points, dtype), _inputs.cast(y_points, dtype))
    return x, y, kernel_x, kernel_y


def _as_points(x: Tensor, kernel: str) -> tuple[Tensor, str]:
    if kernel not in KERNELS:
        raise InputError(unknown("kernel", kernel, KERNELS))
    if kernel == "label" or not x.is_floating_point():
        return _inputs.label_coordinates(x), "label"
    return x, kernel


def _as_bandwidth(
    name: str, sigma: Tensor | float | str, x: Tensor, mask: Tensor | None, fuse_median: bool
) -> Tensor | float:
    """Checks a bandwidth, and returns it as a number or as a tensor of the batch's shape.

    With `fuse_median`, the median rule is left to the back end, which has the distances anyway.
    """
    if type(sigma) is float and 0 < sigma < math.inf:
        return sigma
    if not isinstance(sigma, Tensor):
        if isinstance(sigma, str) and sigma in RULES:
            if fuse_median and sigma == "median":
                return BY_MEDIAN
            return bandwidth(x, sigma, mask=mask)
        if isinstance(sigma, str) or not 0 < sigma < math.inf:
            raise InputError(
                f"{name} must be a positive, finite number, a tensor or one of "
                f"{', '.join(RULES)}; got {sigma!r}."
            )
        return float(sigma)

    sigma = sigma.to(x)
    batch_shape = x.shape[:-2]
    if sigma.shape == batch_shape:
        return sigma
    if sigma.numel() == 1:
        sigma = sigma.reshape(())
    try:
        return sigma.expand(batch_shape)
    except RuntimeError:
        raise InputError(
            f"{name} {tuple(sigma.shape)} does not broadcast to the batch {tuple(batch_shape)}."
        ) from None


def _save_for_backward(
    ctx: Any,
    x: Tensor,
    y: Tensor,
    sigma_x: Tensor | float,
    sigma_y: Tensor | float,
    mask: Tensor | None,
    options: HsicOptions,
    grads: Sequence[Tensor | None],
) -> None:
    ctx.options = options
    # `ctx.save_for_backward` takes only tensors, so a bandwidth that is a number is an attribute.
    sigma_x_tensor = None
    if isinstance(sigma_x, float):
        ctx.sigma_x = sigma_x
    else:
        sigma_x_tensor = sigma_x
    sigma_y_tensor = None
    if isinstance(sigma_y, float):
        ctx.sigma_y = sigma_y
    else:
        sigma_y_tensor = sigma_y
    ctx.save_for_backward(x, y, sigma_x_tensor, sigma_y_tensor, mask, *grads)


def _plain_hsic(
    x: Tensor,
    y: Tensor,
    sigma_x: Tensor | float,
    sigma_y: Tensor | float,
    mask: Tensor | None,
    options: HsicOptions,
) -> Tensor:
    """Returns what a back end does, in ordinary PyTorch."""
    if sigma_x is BY_MEDIAN:
        sigma_x = bandwidth(x, mask=mask)
    if sigma_y is BY_MEDIAN:
        sigma_y = bandwidth(y, mask=mask)
    return _plain.hsic(x, y, sigma_x, sigma_y, mask, options)


def _gradients(ctx: Any, upstream: Tensor) -> list[Tensor | None]:
    """Returns the gradients in x, y, sigma_x and sigma_y: the saved ones, times `upstream`."""
    x, y, sigma_x, sigma_y, mask, *grads = ctx.saved_tensors
    wanted = ctx.needs_input_grad[:4]
    if torch.is_grad_enabled():
        # The caller asked for a graph of the backward pass, and the saved gradients have none.
        if sigma_x is None:
            sigma_x = ctx.sigma_x
        if sigma_y is None:
            sigma_y = ctx.sigma_y
        forward = partial(_plain_hsic, mask=mask, options=ctx.options)
        return _plain.differentiable_backward(forward, (x, y, sigma_x, sigma_y), wanted, upstream)
    if backend(x) == "triton" and upstream.ndim == 0:  # one launch scales them all
        scaled = iter(torch._foreach_mul(list(itertools.compress(grads, wanted)), upstream))
        return [next(scaled) if is_wanted else None for is_wanted in wanted]
    per_row = upstream if upstream.numel() == 1 else upstream[..., None, None]
    grad_x, grad_y, grad_sigma_x, grad_sigma_y = grads
    return [
        grad_x * per_row if wanted[0] else None,
        grad_y * per_row if wanted[1] else None,
        grad_sigma_x * upstream if wanted[2] else None,
        grad_sigma_y * upstream if wanted[3] else None,
    ]


class _Direct(torch.autograd.Function):
    """HSIC on the direct route, which skips torch's dispatcher."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        y: Tensor,
        sigma_x: Tensor | float,
        sigma_y: Tensor | float,
        mask: Tensor | None,
        options: HsicOptions,
    ) -> Tensor:
        wanted = ctx.needs_input_grad[:4]
        value, grads = implementation(x).hsic(x, y, sigma_x, sigma_y, mask, options, wanted)
        _save_for_backward(ctx, x, y, sigma_x, sigma_y, mask, options, grads)
        return value

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return *_gradients(ctx, upstream), None, None


_apply_direct = bare_apply(_Direct)


def _apply_operator(
    x: Tensor,
    y: Tensor,
    sigma_x: Tensor | float,
    sigma_y: Tensor | float,
    mask: Tensor | None,
    options: HsicOptions,
) -> Tensor:
    """Returns HSIC through `torch.ops.arpo.hsic`, whose schema takes no records or unions."""
    if not isinstance(sigma_x, Tensor):
        sigma_x = x.new_full(x.shape[:-2], sigma_x)
    if not isinstance(sigma_y, Tensor):
        sigma_y = x.new_full(x.shape[:-2], sigma_y)
    inputs = (x, y, sigma_x, sigma_y)
    wanted = [torch.is_grad_enabled() and tensor.requires_grad for tensor in inputs]
    value, *_grads = _operator(
        x,
        y,
        sigma_x,
        sigma_y,
        mask,
        options.kernel_x,
        options.kernel_y,
        options.unbiased,
        options.normalize,
        wanted,
    )
    return value


@torch.library.custom_op("arpo::hsic", mutates_args=())
def _operator(
    x: Tensor,
    y: Tensor,
    sigma_x: Tensor,
    sigma_y: Tensor,
    mask: Tensor | None,
    kernel_x: str,
    kernel_y: str,
    unbiased: bool,
    normalize: bool,
    wanted: list[bool],
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Returns HSIC, then its gradients in the first four inputs. One not `wanted` is empty."""
    batch_shape = x.shape[:-2]
    y_shape = (*x.shape[:-1], y.shape[-1])
    _inputs.check_operands(x, [(y, y_shape), (sigma_x, batch_shape), (sigma_y, batch_shape)], mask)
    options = HsicOptions(kernel_x, kernel_y, unbiased, normalize)
    value, grads = implementation(x).hsic(x, y, sigma_x, sigma_y, mask, options, wanted)
    grad_x, grad_y, grad_sigma_x, grad_sigma_y = (
        x.new_empty(0) if grad is None else grad.contiguous() for grad in grads
    )
    return value, grad_x, grad_y, grad_sigma_x, grad_sigma_y


@_operator.register_fake
def _fake_operator(
    x: Tensor,
    y: Tensor,
    sigma_x: Tensor,
    sigma_y: Tensor,
    mask: Tensor | None,
    kernel_x: str,
    kernel_y: str,
    unbiased: bool,
    normalize: bool,
    wanted: list[bool],
) -> tuple[Tensor, ...]:
    outputs = [x.new_empty(x.shape[:-2])]
    for tensor, is_wanted in zip((x, y, sigma_x, sigma_y), wanted, strict=True):
        outputs.append(x.new_empty(tensor.shape if is_wanted else 0))
    return tuple(outputs)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, y, sigma_x, sigma_y, mask, kernel_x, kernel_y, unbiased, normalize, _wanted = inputs
    _value, *grads = output
    ctx.mark_non_differentiable(*grads)
    options = HsicOptions(kernel_x, kernel_y, unbiased, normalize)
    _save_for_backward(ctx, x, y, sigma_x, sigma_y, mask, options, grads)


def _backward(ctx: Any, upstream: Tensor, *_unused: Tensor) -> tuple[Tensor | None, ...]:
    # The mask, the four options and `wanted` have no gradient.
    return *_gradients(ctx, upstream), None, None, None, None, None, None


_operator.register_autograd(_backward, setup_context=_setup_context)
