"""Projected gradient ascent, for every attack on continuous input."""

from collections.abc import Callable

import torch
from torch import Tensor

from arpo.errors import InputError

NORMS = ("l2", "linf")
Loss = Callable[[Tensor], Tensor]


def loss_gradient(loss: Loss, point: Tensor) -> Tensor:
    """Returns the gradient of `loss` at `point`, and leaves every parameter's `.grad` alone."""
    with torch.inference_mode(False), torch.enable_grad():
        leaf = point.clone() if point.is_inference() else point.detach()
        leaf.requires_grad_()
        try:
            value = loss(leaf)
        except RuntimeError as error:
            if "inference tensor" not in str(error).lower():
                raise
            raise InputError(
                "An attack needs a gradient, and its loss uses a tensor that was made under "
                "torch.inference_mode(), which can have none. Use torch.no_grad() instead."
            ) from error
        if not value.requires_grad:
            raise InputError(
                "An attack needs a gradient, and its loss has none. Do not detach the loss, or "
                "compute it inside its own torch.no_grad() or torch.inference_mode()."
            )
        return torch.autograd.grad(value.sum(), leaf)[0]


def _unit(vectors: Tensor) -> Tensor:
    # Dividing by the peak first keeps a saturated model's tiny gradient from underflowing.
    peak = vectors.abs().amax(-1, keepdim=True)
    return torch.nn.functional.normalize(vectors / peak.masked_fill(peak == 0, 1), dim=-1)


def ascend(offset: Tensor, gradient: Tensor, step: Tensor, radius: Tensor, norm: str) -> Tensor:
    """Takes one step along the gradient, and projects the offset back into the ball.

    The "l2" norm is over the last dimension.
    """
    gradient = gradient.nan_to_num(0)
    if norm == "linf":
        return (offset + step * gradient.sign()).clamp(-radius, radius)
    moved = offset + step * _unit(gradient)
    length = moved.norm(dim=-1, keepdim=True)
    return torch.where(length > radius, moved * (radius / length), moved)


def random_offset(like: Tensor, radius: Tensor, norm: str, generator: torch.Generator) -> Tensor:
    """Returns a uniform draw from the "linf" ball or the "l2" sphere, in the shape of `like`."""
    if norm == "linf":
        return (2 * torch.rand(like.shape, generator=generator).to(like) - 1) * radius
    return _unit(torch.randn(like.shape, generator=generator).to(like)) * radius


def token_radius(embeddings: Tensor, mask: Tensor, share: float) -> Tensor:
    """Returns (..., tokens, 1): `share` times the row's mean token norm, and 0 outside the mask."""
    norms = embeddings.detach().norm(dim=-1) * mask
    mean = norms.sum(-1, keepdim=True) / mask.sum(-1, keepdim=True).clamp_min(1)
    return (share * mean * mask)[..., None]
