"""Keeps each term's gradient apart through a step, for PCGrad or reweighting (Eq. 55 and 56)."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from arpo.losses import combine_gradients
from arpo.optim import Optimizer

# The paper allows any power up to 1. At 1, a term that is nearly met would step as far as the task.
_NORM_POWER = 0.5


class TermGradients:
    """Collects a gradient for each term.

    Between two calls, each weight's `.grad` is the plain sum so far, which the gate reads.
    """

    def __init__(self, weights: Iterable[nn.Parameter], optimizer: Optimizer) -> None:
        self._weights = list(weights)
        self._optimizer = optimizer
        self._by_term: dict[str, dict[nn.Parameter, Tensor]] = {}

    def backward(self, terms: Mapping[str, Tensor]) -> None:
        """Runs a backward pass for each term. Terms of one name add up over a step's batches."""
        live = [name for name, term in terms.items() if term.requires_grad]
        for name in live:
            self._clear()
            if name == live[-1]:
                self._optimizer.backward(terms[name])
            else:
                (self._optimizer.loss_scale * terms[name]).backward(retain_graph=True)
            for weight in self._weights:
                if weight.grad is not None:
                    gradients = self._by_term.setdefault(name, {})
                    gradients[weight] = gradients.get(weight, 0) + weight.grad
        for weight in self._weights:
            parts = [
                gradients[weight] for gradients in self._by_term.values() if weight in gradients
            ]
            weight.grad = torch.stack(parts).sum(0) if parts else None

    def combine(self, how: str, lambdas: Mapping[str, float], seed: int) -> None:
        """Replaces each `.grad` with the combination, by "pcgrad" or "reweight".

        `lambdas` are what the terms were multiplied by, where that is not 1.
        """
        reached = [weight for weight in self._weights if weight.grad is not None]
        scales = []
        stand_ins = []
        for name, gradients in self._by_term.items():
            scale = lambdas.get(name, 1.0) * self._optimizer.loss_scale
            # A linear function of the weights, whose gradient is that of the unweighted term.
            products = [(weight * gradient).sum() for weight, gradient in gradients.items()]
            stand_ins.append(torch.stack(products).sum() / scale)
            scales.append(scale)
        self._clear()
        projects = how == "pcgrad"
        combine_gradients(
            stand_ins,
            reached,
            weights=scales,
            project=projects,
            balance=0.0 if projects else _NORM_POWER,
            seed=seed,
        )

    def _clear(self) -> None:
        for weight in self._weights:
            weight.grad = None
