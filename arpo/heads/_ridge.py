"""A linear head in closed form: shrunk linear discriminants, or ridge regression."""

from typing import NamedTuple

import torch
from torch import Tensor

from arpo.heads._names import toward_names
from arpo.heads._rows import Rows


class Linear(NamedTuple):
    """The map features @ weight + bias."""

    weight: Tensor  # (width, outputs)
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return features @ self.weight + self.bias

    def scaled(self, factor: float) -> "Linear":
        return Linear(factor * self.weight, factor * self.bias)

    def then(self, other: "Linear") -> "Linear":
        """Returns the map that applies this one, and then `other`."""
        return Linear(self.weight @ other.weight, other(self.bias))


class Ridge:
    """Solves (S + penalty * I / width) W = B for any penalty, from one eigendecomposition.

    For classes, S is the covariance within them and B holds their means. Unlike a ridge regression
    on one-hot labels, that does not let one class mask another. For numbers, S is the whole
    covariance and B the covariance with the target. A penalty of 1 is a feature's variance.

    Attributes:
        name_rows: How many rows each label's name was worth. 0 where names were not used.
    """

    def __init__(self, rows: Rows, weights: Tensor | None = None) -> None:
        if weights is None:
            weights = rows.weights
        self._centre = weights @ rows.features
        centred = rows.features - self._centre
        self.has_classes = rows.has_classes
        self.name_rows = 0.0
        if rows.has_classes:
            members = torch.nn.functional.one_hot(rows.targets, rows.outputs) * weights[:, None]
            shares = members.sum(0).clamp_min(1e-30)  # a class with no rows is never predicted
            self._moments = centred.T @ members / shares
            self._offset = (shares / shares.max()).log()
            centred = centred - self._moments.T[rows.targets]
            if rows.names is not None:
                self._draw_toward(rows.names, members, weights @ centred.square().sum(1))
        else:
            targets = rows.targets.view(len(rows), -1)
            self._moments = centred.T @ (weights[:, None] * targets)
            self._offset = weights @ targets
        covariance = centred.T @ (weights[:, None] * centred)
        self._variances, self._axes = torch.linalg.eigh(covariance)

    def _draw_toward(self, names: Tensor, members: Tensor, residual_variance: Tensor) -> None:
        shares = members.sum(0)
        sizes = shares.square() / members.square().sum(0).clamp_min(1e-300)  # effective rows
        # Estimating a class's mean uses up one degree of freedom.
        freedom = shares @ (1 - 1 / sizes.clamp_min(1))
        within = residual_variance / freedom.clamp_min(1e-9)
        means, self.name_rows = toward_names(self._moments.T, names, sizes, within)
        self._moments = means.T

    def solve(self, penalty: float) -> Linear:
        return self.with_bias(self.whitener(penalty) @ self.whitened(penalty))

    def with_bias(self, weight: Tensor) -> Linear:
        bias = self._offset - self._centre @ weight
        if self.has_classes:
            bias = bias - (self._moments * weight).sum(0) / 2
        return Linear(weight, bias)

    def whitened(self, penalty: float) -> Tensor:
        """The solution's weight is `whitener @ whitened`."""
        return self.whitener(penalty).T @ self._moments

    def whitener(self, penalty: float) -> Tensor:
        """R with R R^T = (S + penalty)^-1. Moving W by R U raises the objective by |U|^2."""
        return self._axes * (self._variances.clamp_min(0) + penalty / len(self._axes)).rsqrt()
