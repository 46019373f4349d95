from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from arpo.errors import require


def combine_gradients(
    losses: Sequence[Tensor],
    parameters: Iterable[Tensor],
    *,
    weights: Sequence[float] | None = None,
    project: bool = True,
    balance: float = 0.0,
    seed: int = 0,
) -> None:
    """Stands in for `sum(losses).backward()`, and keeps the terms from fighting (Eq. 55 and 56).

    It adds to each parameter's `.grad`, at the cost of a backward pass for each loss.

    Args:
        losses: Scalars.
        parameters: Those to differentiate in.
        weights: One for each loss. The default is 1.
        project: PCGrad. Each gradient loses its part against every other, in random order.
        balance: Divides each weight by its gradient's norm to this power, from 0 to 1.
        seed: For PCGrad's order. Pass the step.

    Example:
        >>> weight = torch.ones(2, requires_grad=True)
        >>> combine_gradients([weight[0], weight[1]], [weight])
        >>> weight.grad
        tensor([1., 1.])
    """
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    require(
        len(losses) > 0 and len(trained) > 0, "Need at least one loss and one trainable parameter."
    )
    require(weights is None or len(weights) == len(losses), "Need one weight for each loss.")
    require(0 <= balance <= 1, f"balance must be from 0 to 1, got {balance}.")
    gradients = torch.stack([_flat_gradient(loss, trained) for loss in losses])
    # Every projection stays in the span of the gradients, so it is done on their inner products.
    gram = (gradients @ gradients.T).cpu().double()
    squares = gram.diagonal().masked_fill(gram.diagonal() == 0, 1)
    mix = torch.eye(len(losses), dtype=torch.float64)
    generator = torch.Generator().manual_seed(seed)
    for own, row in enumerate(mix if project else ()):
        for other in torch.randperm(len(losses), generator=generator).tolist():
            if other != own:
                row[other] -= (row @ gram[other]).clamp_max(0) / squares[other]
    scale = torch.tensor(weights or [1.0] * len(losses), dtype=torch.float64) / squares ** (
        balance / 2
    )
    total = (scale @ mix).to(gradients) @ gradients
    for parameter, piece in zip(trained, total.split([p.numel() for p in trained]), strict=True):
        piece = piece.view(parameter.shape).to(parameter.dtype)
        parameter.grad = piece if parameter.grad is None else parameter.grad + piece


def _flat_gradient(loss: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    if loss.requires_grad:
        parts = torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True)
    else:
        parts = tuple(torch.zeros_like(parameter) for parameter in parameters)
    flat = torch.cat([part.detach().flatten() for part in parts])
    return flat if flat.dtype == torch.float64 else flat.float()
