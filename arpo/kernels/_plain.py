"""The kernels in ordinary, differentiable PyTorch, which holds n x n values in memory.

Gradients of gradients, forward mode and the `torch.func` transforms come this way.
"""

import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from arpo.kernels import _formulas
from arpo.kernels._spec import HsicOptions


def distances(x: Tensor, y: Tensor | None, squared: bool) -> Tensor:
    if y is None:
        y = x
    # cdist's differences give exact values but only one derivative. The product form gives every
    # derivative, and in float64 its cancellation does not reach them.
    exact = torch.cdist(x.detach(), y.detach(), compute_mode="donot_use_mm_for_euclid_dist")
    wide = _formulas.widest_dtype(x)
    centre = x.detach().nan_to_num(0, 0, 0).mean(-2, keepdim=True).to(wide)
    a = x.to(wide) - centre
    b = y.to(wide) - centre
    product = a.square().sum(-1)[..., None] + b.square().sum(-1)[..., None, :] - 2 * a @ b.mT
    squares = exact.square() + (product - product.detach()).to(x.dtype)
    return squares if squared else _formulas.safe_sqrt(squares)


def hsic(
    x: Tensor,
    y: Tensor,
    sigma_x: Tensor | float,
    sigma_y: Tensor | float,
    mask: Tensor | None,
    options: HsicOptions,
) -> Tensor:
    kept = _formulas.flat_mask(x, mask)
    sides = (
        _formulas.make_side(x, options.kernel_x, sigma_x, kept),
        _formulas.make_side(y, options.kernel_y, sigma_y, kept),
    )
    diagonal = torch.eye(x.shape[-2], dtype=torch.bool, device=x.device)
    counted = kept[:, :, None] & kept[:, None, :] & ~diagonal

    def gram(side: _formulas.Side) -> Tensor:
        squared = distances(side.rows, None, squared=True)
        values = _formulas.profile(side.kernel, squared, side.sigma[:, None, None])
        shifted = torch.where(counted, values - side.typical[:, None, None], 0)
        return shifted.to(_formulas.widest_dtype(x))

    grams = torch.stack([gram(side) for side in sides])
    traces = _formulas.products(grams).sum((-2, -1))
    value = _formulas.finish(grams.sum(-1), traces, sides, kept, options).value
    return value.reshape(x.shape[:-2]) + _formulas.faults(x, y, mask)


def negatives(x: Tensor, y: Tensor) -> Tensor:
    positives = torch.eye(x.shape[-2], y.shape[-2], dtype=torch.bool, device=x.device)
    with _formulas.without_autocast(x):
        return (x @ y.mT).masked_fill(positives, -torch.inf).logsumexp(-1)


def differentiable_backward(
    function: Callable[..., Tensor], inputs: Sequence[object], wanted: Sequence[bool], grad: Tensor
) -> list[Tensor | None]:
    """Returns the `wanted` gradients of `function(*inputs)`. In grad mode they have a graph."""
    keep_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Fresh views keep the partial derivatives apart where one input depends on another.
        views = [item.view_as(item) if isinstance(item, Tensor) else item for item in inputs]
        out = function(*views)
    if not out.requires_grad:
        return [None] * len(inputs)
    chosen = [view for view in itertools.compress(views, wanted) if isinstance(view, Tensor)]
    grads = iter(torch.autograd.grad(out, chosen, grad, create_graph=keep_graph, allow_unused=True))
    return [next(grads) if is_wanted else None for is_wanted in wanted]
