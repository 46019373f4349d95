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
        losses: The scalar terms.
        parameters: The tensors to differentiate with respect to.
        weights: One for each loss. The default is 1.
        project: Applies PCGrad: each gradient loses the part that opposes each other gradient,
            in random order.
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
    squared_norms = gram.diagonal().masked_fill(gram.diagonal() == 0, 1)
    if project:
        mixture = _pcgrad_mixture(gram, squared_norms, seed)
    else:
        mixture = torch.eye(len(losses), dtype=torch.float64)
    if weights is None:
        weights = [1.0] * len(losses)
    scales = torch.tensor(weights, dtype=torch.float64) / squared_norms ** (balance / 2)
    _add_to_grads(trained, (scales @ mixture).to(gradients) @ gradients)


def _pcgrad_mixture(gram: Tensor, squared_norms: Tensor, seed: int) -> Tensor:
    """Returns a matrix whose row i gives projected gradient i as a sum of the original ones."""
    mixture = torch.eye(len(gram), dtype=torch.float64)
    generator = torch.Generator().manual_seed(seed)
    for index, row in enumerate(mixture):
        for other in torch.randperm(len(gram), generator=generator).tolist():
            if other != index:
                conflict = (row @ gram[other]).clamp_max(0)
                row[other] -= conflict / squared_norms[other]
    return mixture


def _add_to_grads(parameters: Sequence[Tensor], flat_gradient: Tensor) -> None:
    pieces = flat_gradient.split([parameter.numel() for parameter in parameters])
    for parameter, piece in zip(parameters, pieces, strict=True):
        gradient = piece.view(parameter.shape).to(parameter.dtype)
        parameter.grad = gradient if parameter.grad is None else parameter.grad + gradient


def _flat_gradient(loss: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """Returns the loss's gradient in all the parameters as one vector, in float32 at least."""
    if loss.requires_grad:
        parts = torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True)
    else:
        parts = tuple(torch.zeros_like(parameter) for parameter in parameters)
    flat = torch.cat([part.detach().flatten() for part in parts])
    return flat if flat.dtype == torch.float64 else flat.float()
