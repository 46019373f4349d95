"""Distances between every row of one set and every row of another."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from arpo.errors import InputError, unknown
from arpo.kernels import _cpu, _inputs, _plain
from arpo.kernels._dispatch import (
    Route,
    bare_apply,
    goes_straight_to_cpp,
    implementation,
    may_be_batched,
    route,
)

_METRICS = ("euclidean", "cosine")


def pairwise_distances(
    x: Tensor, y: Tensor | None = None, squared: bool = False, *, metric: str = "euclidean"
) -> Tensor:
    """Returns the distance between each pair of rows. Small ones keep their relative accuracy.

    Args:
        x: (..., n, d), or (n,) for one feature.
        y: (..., m, d). Left out, `x` is set against itself, and the result is exactly symmetric
            with a zero diagonal. Leading dimensions broadcast.
        squared: Squares the result.
        metric: "euclidean", or "cosine" for 1 - cos. A zero row is then at distance 1 from every
            row that is not zero.

    Returns:
        (..., n, m), in float32 unless an input is float64. The gradient at distance 0 is 0.

    Example:
        >>> pairwise_distances(torch.zeros(1, 2), torch.tensor([[3.0, 4.0]]))
        tensor([[5.]])
    """
    if y is x:
        y = None
    if metric == "euclidean" and goes_straight_to_cpp():
        out = _cpu.distances_if_ready(x, y, bool(squared))
        if out is not None:
            return out
    other = x if y is None else y
    if not (_inputs.are_plain(x, other) and x.shape[-1] == other.shape[-1]):
        x, y = _inputs.as_point_sets(x, y)
    if metric == "euclidean":
        return _euclidean(x, y, bool(squared))
    if metric not in _METRICS:
        raise InputError(unknown("metric", metric, _METRICS))
    x = _on_sphere(x)
    if y is not None:
        y = _on_sphere(y)
    cosine = _euclidean(x, y, squared=True)
    return cosine.square() if squared else cosine


def _on_sphere(x: Tensor) -> Tensor:
    """Returns the rows at length sqrt(1/2), where their squared distances are 1 - cos.

    Zero rows go onto an axis of their own. Dividing by the peak first keeps norms in range.
    """
    peak = x.detach().abs().amax(-1, keepdim=True)
    zero = peak == 0
    points = torch.cat([x / peak.masked_fill(zero, torch.inf), zero.to(x.dtype)], -1)
    return points * (2 * points.square().sum(-1, keepdim=True)).rsqrt()


def _euclidean(x: Tensor, y: Tensor | None, squared: bool) -> Tensor:
    if x.numel() == 0 or (y is not None and y.numel() == 0):
        other = x if y is None else y
        return x @ other.mT  # the right shape, with a graph
    call_route = route(x, y)
    if call_route is Route.PLAIN:
        return _plain.distances(x, y, squared)
    if call_route is Route.OPERATOR:
        return _operator(x, y, squared)
    if torch.is_grad_enabled() and (x.requires_grad or (y is not None and y.requires_grad)):
        return _apply_direct(x, y, squared)
    return implementation(x).distances(x, y, squared)


def _setup_context(ctx: Any, inputs: tuple[Tensor, Tensor | None, bool], output: Tensor) -> None:
    x, y, squared = inputs
    ctx.squared = squared
    ctx.save_for_backward(output, x, y)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
    """Returns the gradients in x and y, for the direct route and for the operator."""
    distances, x, y = ctx.saved_tensors
    wanted = ctx.needs_input_grad[:2]
    # Grad mode is on only if the caller asked for a graph of the backward pass.
    needs_plain = torch.is_grad_enabled() or may_be_batched(grad)
    call_route = Route.PLAIN if needs_plain else route(grad, x)
    if call_route is Route.PLAIN:
        forward = partial(_plain.distances, squared=ctx.squared)
        grad_x, grad_y = _plain.differentiable_backward(forward, (x, y), wanted, grad)
    elif call_route is Route.OPERATOR:
        grads = _backward_operator(grad, distances, x, y, ctx.squared, list(wanted))
        grad_x = grads[0] if wanted[0] else None
        grad_y = grads[1] if wanted[1] else None
    else:
        grad_x, grad_y = implementation(x).distances_backward(
            grad, distances, x, y, ctx.squared, wanted
        )
    return grad_x, grad_y, None


class _Direct(torch.autograd.Function):
    """Distances on the direct route, which skips torch's dispatcher."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor | None, squared: bool) -> Tensor:
        out = implementation(x).distances(x, y, squared)
        _setup_context(ctx, (x, y, squared), out)
        return out

    backward = staticmethod(_backward)  # type: ignore[assignment]


_apply_direct = bare_apply(_Direct)


def _result_shape(x: Tensor, y: Tensor | None) -> tuple[int, ...]:
    other = x if y is None else y
    return *x.shape[:-1], other.shape[-2]


@torch.library.custom_op("arpo::distances", mutates_args=())
def _operator(x: Tensor, y: Tensor | None, squared: bool) -> Tensor:
    _inputs.check_point_sets(x, y)
    return implementation(x).distances(x, y, squared)


@_operator.register_fake
def _fake_operator(x: Tensor, y: Tensor | None, squared: bool) -> Tensor:
    return x.new_empty(_result_shape(x, y))


_operator.register_autograd(_backward, setup_context=_setup_context)


@torch.library.custom_op("arpo::distances_backward", mutates_args=())
def _backward_operator(
    grad: Tensor, distances: Tensor, x: Tensor, y: Tensor | None, squared: bool, wanted: list[bool]
) -> tuple[Tensor, Tensor]:
    """Returns the gradients in x and y. One that is not `wanted` is empty."""
    shape = _result_shape(x, y)
    _inputs.check_point_sets(x, y, [(grad, shape), (distances, shape)])
    grads = implementation(x).distances_backward(grad, distances, x, y, squared, wanted)
    grad_x, grad_y = (x.new_empty(0) if part is None else part for part in grads)
    return grad_x, grad_y


@_backward_operator.register_fake
def _fake_backward_operator(
    grad: Tensor, distances: Tensor, x: Tensor, y: Tensor | None, squared: bool, wanted: list[bool]
) -> tuple[Tensor, Tensor]:
    grad_x = x.new_empty(x.shape if wanted[0] else 0)
    grad_y = x.new_empty(y.shape if y is not None and wanted[1] else 0)
    return grad_x, grad_y
