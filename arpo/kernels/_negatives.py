"""The denominator of a contrastive loss, without the matrix of scores.

Only each row's result is saved. The backward pass computes the scores again, a tile at a time.
"""

from typing import Any

import torch
from torch import Tensor

from arpo.errors import InputError
from arpo.kernels import _inputs, _plain
from arpo.kernels._dispatch import Route, bare_apply, implementation, may_be_batched, route


def negatives_logsumexp(x: Tensor, y: Tensor) -> Tensor:
    """Returns, for each row i, the logsumexp of x_i . y_j over all j but i, in linear memory.

    Args:
        x: (..., n, d).
        y: (..., m, d), with m >= n and m >= 2. Row i is the partner of x's row i, and any further
            rows are negatives for all. Leading dimensions broadcast.

    Returns:
        (..., n), in float32 unless an input is float64.

    Example:
        >>> x, y = torch.randn(2, 100, 16)
        >>> positive = (x * y).sum(-1)
        >>> loss = (torch.logaddexp(positive, negatives_logsumexp(x, y)) - positive).mean()
    """
    _inputs.check_tensor("y", y)
    x, partners = _inputs.as_point_sets(x, y)
    assert partners is not None
    if partners.shape[-2] < max(2, x.shape[-2]):
        raise InputError(
            f"y needs a row for each row of x, and at least 2. Got shapes {tuple(x.shape)} and "
            f"{tuple(y.shape)}."
        )
    call_route = route(x, partners)
    if call_route is Route.PLAIN or x.numel() == 0:
        return _plain.negatives(x, partners)
    if call_route is Route.OPERATOR:
        return _operator(x, partners)
    return _apply_direct(x, partners)


def _setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(output, *inputs)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """Returns the gradients in x and y, for the direct route and for the operator."""
    log_sums, x, y = ctx.saved_tensors
    # Grad mode is on only if the caller asked for a graph of the backward pass.
    needs_plain = torch.is_grad_enabled() or may_be_batched(grad)
    call_route = Route.PLAIN if needs_plain else route(grad, x)
    if call_route is Route.PLAIN:
        wanted = ctx.needs_input_grad
        return tuple(_plain.differentiable_backward(_plain.negatives, (x, y), wanted, grad))
    if call_route is Route.OPERATOR:
        return _backward_operator(grad, log_sums, x, y)
    return implementation(x).negatives_backward(grad, log_sums, x, y)


class _Direct(torch.autograd.Function):
    """The direct route, which skips torch's dispatcher."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor) -> Tensor:
        log_sums = implementation(x).negatives(x, y)
        _setup_context(ctx, (x, y), log_sums)
        return log_sums

    backward = staticmethod(_backward)  # type: ignore[assignment]


_apply_direct = bare_apply(_Direct)


@torch.library.custom_op("arpo::negatives", mutates_args=())
def _operator(x: Tensor, y: Tensor) -> Tensor:
    _inputs.check_point_sets(x, y)
    return implementation(x).negatives(x, y)


@_operator.register_fake
def _fake_operator(x: Tensor, y: Tensor) -> Tensor:
    return x.new_empty(x.shape[:-1])


_operator.register_autograd(_backward, setup_context=_setup_context)


@torch.library.custom_op("arpo::negatives_backward", mutates_args=())
def _backward_operator(
    grad: Tensor, log_sums: Tensor, x: Tensor, y: Tensor
) -> tuple[Tensor, Tensor]:
    _inputs.check_point_sets(x, y, [(grad, x.shape[:-1]), (log_sums, x.shape[:-1])])
    return implementation(x).negatives_backward(grad, log_sums, x, y)


@_backward_operator.register_fake
def _fake_backward_operator(
    grad: Tensor, log_sums: Tensor, x: Tensor, y: Tensor
) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), y.new_empty(y.shape)
