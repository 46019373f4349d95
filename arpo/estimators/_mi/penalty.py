"""Mutual information as a term in the loss of another model."""

from typing import Any

import torch
from torch import Tensor

from arpo.errors import require
from arpo.estimators import _inputs
from arpo.estimators._mi.base import MIEstimator
from arpo.estimators._transforms import outside_transforms

_VMAP_ERROR = (
    "MIPenalty trains its critic, which vmap cannot map over. Pass the batch as leading "
    "dimensions, (..., n, d), or build it with steps=0."
)


class MIPenalty:
    """Returns an MI estimate to add to a loss, and keeps the critic trained against it.

    Each call first takes `steps` optimiser steps on the critic, with the inputs detached. The
    estimate then has a gradient in the inputs alone. So whether the caller minimises or maximises
    it, the critic only ever tightens its bound. This is not an `nn.Module`, so that the critic
    cannot end up in the caller's optimiser. A batch of under 4 rows gives 0, with a graph.

    Args:
        estimator: Any differentiable estimator.
        lr: The critic's learning rate, with Adam.
        steps: Critic steps for each call. With too few, the features dodge the critic and the
            dependence comes back. Under `torch.no_grad` there are none.
        max_grad_norm: Clips the critic's gradient (appendix C.1).
        weight_decay: On the critic, against overfitting small groups (appendix C.4).

    Example:
        >>> features = torch.randn(64, 8, requires_grad=True)
        >>> domains = torch.arange(64) % 3
        >>> MIPenalty(CLUB(dim_x=8, dim_y=3))(features, domains).backward()
    """

    def __init__(
        self,
        estimator: MIEstimator,
        *,
        lr: float = 1e-2,
        steps: int = 5,
        max_grad_norm: float = 5.0,
        weight_decay: float = 0.01,
    ) -> None:
        require(estimator.differentiable, f"{type(estimator).__name__} has no gradient to follow.")
        self.estimator = estimator
        self.steps = steps
        self.max_grad_norm = max_grad_norm
        self._weights = [weight for weight in estimator.parameters() if weight.requires_grad]
        self._optimiser = torch.optim.AdamW(
            [{"params": self._weights}], lr, weight_decay=weight_decay
        )

    def __call__(self, x: Tensor, y: Tensor, given: Tensor | None = None) -> Tensor:
        x, y = _inputs.paired_rows(x, y, fewest=0)
        if x.shape[-2] < _inputs.SMALLEST_GROUP:
            return _inputs.zero_like(x, y)
        if torch.compiler.is_compiling():
            from arpo.estimators._untraced import call_untraced

            return call_untraced(self, x, y, given)[0]
        outside_transforms(lambda: self._move_to(x.device))
        if self._weights and self.steps and torch.is_grad_enabled():
            outside_transforms(
                self._train_critic, x.detach(), y.detach(), given, vmap_error=_VMAP_ERROR
            )
        # Copies, because a later call changes the weights in place before the caller's backward.
        frozen = {
            name: weight.detach().clone() for name, weight in self.estimator.named_parameters()
        }
        self.estimator.eval()
        return torch.func.functional_call(self.estimator, frozen, (x, y, given)).estimate

    def _move_to(self, device: torch.device) -> None:
        """Moves the critic and its optimiser, whose state may be loaded before the first call."""
        must_move = any(weight.device != device for weight in self._weights)
        self.estimator.to(device)
        if must_move:  # loading a state puts Adam's moments on the device of their weights
            self._optimiser.load_state_dict(self._optimiser.state_dict())

    @torch.enable_grad()
    def _train_critic(self, x: Tensor, y: Tensor, given: Tensor | None) -> None:
        self.estimator.train()
        for _ in range(self.steps):
            self.estimator(x, y, given).loss.mean().backward()
            if torch.nn.utils.clip_grad_norm_(self._weights, self.max_grad_norm).isfinite():
                self._optimiser.step()
            self._optimiser.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        return {"estimator": self.estimator.state_dict(), "optimiser": self._optimiser.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.estimator.load_state_dict(state["estimator"])
        self._optimiser.load_state_dict(state["optimiser"])
