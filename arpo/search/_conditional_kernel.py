"""The "additive" kernel for a space with conditional numbers, such as switches and strengths."""

import math
from typing import Any

import torch
from gpytorch.kernels import Kernel
from gpytorch.priors import NormalPrior
from torch import Tensor, nn

from arpo.search._space import Space

# The standard deviations of the priors, in logarithms. A term's variance can all but vanish.
_VARIANCE_SPREAD = 1.5
_LENGTHSCALE_SPREAD = 0.75


class ConditionalKernel(Kernel):  # type: ignore[misc]
    """A sum of four terms, each with a variance of its own.

    - For parameters that act together, a Matern kernel on the numbers times a Hamming kernel on
      the choices. It starts small, as it can explain any scores and then predicts nothing.
    - For each choice, whether two points agree on it. With a variance apart from the numbers',
      the model can learn that a cost follows the switches alone.
    - For each conditional number, an RBF kernel. They share one short lengthscale, as each is in
      too few trials to show how narrow its best range is.
    - For each other number, an RBF kernel with a lengthscale of its own.

    A number that does not exist at a point counts as its lowest value, since a switch that is off
    often acts as its least strength would. Where it does not, the choice's term makes up the gap.

    It is one module because a fit of GPyTorch's nested kernels is mostly overhead at this size.
    """

    def __init__(self, space: Space) -> None:
        super().__init__()
        self._conditions = space.conditions
        self._choices = space.categorical
        self._conditional = space.conditional
        self._numbers = [column for column in range(len(space)) if column not in self._choices]
        self._others = [column for column in self._numbers if column not in self._conditional]
        # Distances grow as the root of the dimension, so the Matern's lengthscales do too.
        reach = 0.5 * math.sqrt(len(space))
        share = 1 / len(space)
        self._add("log_variances", [0.3, 4 * share, 8 * share, 4 * share], _VARIANCE_SPREAD)
        self._add("log_matern_scales", [reach] * len(self._numbers), _LENGTHSCALE_SPREAD)
        self._add("log_hamming_scales", [3.0] * len(self._choices), _LENGTHSCALE_SPREAD)
        self._add("log_conditional_scale", [0.25], _LENGTHSCALE_SPREAD)
        self._add("log_other_scales", [0.5] * len(self._others), _LENGTHSCALE_SPREAD)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **_: Any) -> Tensor:
        x1 = x1.masked_fill(~self._conditions.active(x1), 0)
        x2 = x2.masked_fill(~self._conditions.active(x2), 0)
        gaps = x1 - x2 if diag else x1[..., :, None, :] - x2[..., None, :, :]
        differs = (gaps[..., self._choices] != 0).to(gaps.dtype)
        terms = [
            self._matern(gaps[..., self._numbers]) * self._hamming(differs),
            (1 - differs).sum(-1),
            _rbf(gaps[..., self._conditional], self.log_conditional_scale).sum(-1),
            _rbf(gaps[..., self._others], self.log_other_scales).sum(-1),
        ]
        return torch.stack(terms, dim=-1) @ self.log_variances.exp()

    def _matern(self, gaps: Tensor) -> Tensor:
        squares = gaps.square() @ torch.exp(-2 * self.log_matern_scales)
        distance = (5 * squares).clamp_min(1e-30).sqrt()  # the root has no gradient at 0
        return (1 + distance + distance.square() / 3) * torch.exp(-distance)

    def _hamming(self, differs: Tensor) -> Tensor:
        weights = torch.exp(-self.log_hamming_scales) / max(len(self._choices), 1)
        return torch.exp(-differs @ weights)

    def _add(self, name: str, medians: list[float], spread: float) -> None:
        """Adds the logarithms of some hyperparameters, which start at their priors' medians."""
        logarithms = torch.tensor(medians, dtype=torch.float64).log()
        if not medians:
            self.register_buffer(name, logarithms)
            return
        self.register_parameter(name, nn.Parameter(logarithms.clone()))
        self.register_prior(f"{name}_prior", NormalPrior(logarithms, spread), name)


def _rbf(gaps: Tensor, log_scales: Tensor) -> Tensor:
    return torch.exp(gaps.square() * (-0.5 * torch.exp(-2 * log_scales)))
