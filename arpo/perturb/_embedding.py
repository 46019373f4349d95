"""Operators on token embeddings."""

from typing import ClassVar

import torch
from torch import Tensor

from arpo.errors import InputError, require, unknown
from arpo.perturb._base import Operator, operators
from arpo.perturb._pgd import NORMS, Loss, ascend, loss_gradient, random_offset, token_radius


class EmbeddingOperator(Operator):
    """Moves token embeddings. A subclass writes `offset`.

    Attributes:
        follows_gradient: Whether it raises the loss on purpose. A trainer then limits its reach.

    Example:
        >>> embeddings = torch.ones(2, 5, 4)  # (rows, tokens, width), each of norm 2
        >>> attack = operators.create("fgsm", strength=0.1)
        >>> float(attack(embeddings, lambda moved: moved.sum()).max().round(decimals=3)) > 1
        True
    """

    max_strength = 0.2
    follows_gradient: ClassVar[bool] = False

    def offset(
        self, embeddings: Tensor, mask: Tensor, slope: Loss, generator: torch.Generator
    ) -> Tensor:
        """Returns the (..., tokens, width) offset to add to the embeddings.

        `slope` maps an offset to the gradient of the loss at `embeddings + offset`.
        """
        raise NotImplementedError

    def __call__(
        self,
        embeddings: Tensor,
        loss: Loss | None = None,
        *,
        mask: Tensor | None = None,
        gradient: Tensor | None = None,
        seed: int = 0,
    ) -> Tensor:
        """Returns `embeddings` plus an offset that has no gradient.

        Args:
            embeddings: (..., tokens, width).
            loss: Maps embeddings to the loss that an attack raises.
            mask: (..., tokens), True for the tokens that may move. The default is all.
            gradient: The gradient of `loss` at `embeddings`, if known. It saves the first pass.
            seed: The same seed gives the same offset.
        """
        require(
            isinstance(embeddings, Tensor) and embeddings.is_floating_point(),
            "embeddings must be a tensor of floats. Pass the tokens' embeddings, not their ids.",
        )
        if mask is None:
            mask = torch.ones(embeddings.shape[:-1], dtype=torch.bool, device=embeddings.device)
        if embeddings.ndim < 2 or mask.shape != embeddings.shape[:-1]:
            raise InputError(
                f"Need embeddings (..., tokens, width) and a mask (..., tokens), got "
                f"{tuple(embeddings.shape)} and {tuple(mask.shape)}."
            )
        if self.strength == 0:
            return embeddings
        start = embeddings.detach()
        mask = mask.bool()

        def slope(offset: Tensor) -> Tensor:
            if gradient is not None and not offset.any():
                return gradient.detach()
            if loss is None:
                raise InputError(
                    f"{type(self).__name__} needs a function from embeddings to a loss."
                )
            return loss_gradient(loss, start + offset)

        offset = self.offset(start, mask, slope, torch.Generator().manual_seed(seed))
        return embeddings + torch.where(mask[..., None], offset, 0)


@operators.register("pgd")
class PGD(EmbeddingOperator):
    """Projected gradient ascent on each token.

    Args:
        strength: The furthest a token moves, as a share of its row's mean embedding norm.
        steps: The number of ascent steps. Each costs a forward and a backward pass.
        norm: "l2", or "linf" for the cube whose corners lie at that distance.
        random_start: Starts at a random point of the ball.
    """

    follows_gradient = True

    def __init__(
        self,
        strength: float = 0.05,
        *,
        steps: int = 3,
        norm: str = "l2",
        random_start: bool = False,
    ) -> None:
        super().__init__(strength)
        require(steps >= 1, f"steps must be at least 1, got {steps}.")
        require(norm in NORMS, unknown("norm", norm, NORMS))
        self.steps = steps
        self.norm = norm
        self.random_start = random_start

    def offset(
        self, embeddings: Tensor, mask: Tensor, slope: Loss, generator: torch.Generator
    ) -> Tensor:
        radius = token_radius(embeddings, mask, self.strength)
        if self.norm == "linf":
            radius = radius / embeddings.shape[-1] ** 0.5
        # On the CPU, so that `slope` can test it for zero without waiting for an accelerator.
        offset = torch.zeros((), dtype=embeddings.dtype)
        if self.random_start:
            offset = random_offset(embeddings, radius, self.norm, generator)
        step = radius * min(1.0, 2 / self.steps)
        for _ in range(self.steps):
            offset = ascend(offset, slope(offset), step, radius, self.norm)
        return offset


@operators.register("fgsm")
class FGSM(PGD):
    """One step along the gradient's sign, or with norm="l2" along the gradient."""

    def __init__(self, strength: float = 0.05, *, norm: str = "linf") -> None:
        super().__init__(strength, steps=1, norm=norm)


@operators.register("embedding_noise")
class EmbeddingNoise(EmbeddingOperator):
    """Moves each token in a random direction, by `strength` times the mean embedding norm."""

    max_strength = 0.5

    def offset(
        self, embeddings: Tensor, mask: Tensor, slope: Loss, generator: torch.Generator
    ) -> Tensor:
        radius = token_radius(embeddings, mask, self.strength)
        return random_offset(embeddings, radius, "l2", generator)


@operators.register("embedding_dropout")
class EmbeddingDropout(EmbeddingOperator):
    """Sets the share `strength` of the tokens to zero."""

    def offset(
        self, embeddings: Tensor, mask: Tensor, slope: Loss, generator: torch.Generator
    ) -> Tensor:
        dropped = torch.rand(mask.shape, generator=generator) < self.strength
        return -embeddings * dropped.to(embeddings)[..., None]
