"""A linear head in closed form: shrunk linear discriminants, or ridge regression."""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from arpo.training._head.names import toward_names


@dataclass(frozen=True)
class Rows:
    """Standardised features, in float64 on the CPU, with what is known of each row.

    Attributes:
        features: (n, width).
        targets: (n,) classes, (n,) numbers for regression, or (n, outputs) of 0s and 1s.
        labels: (n,) classes. For the other targets, what the task has in their place.
        domains: (n,).
        outputs: The number of logits. 1 is regression.
        balanced: Whether every (domain, label) group counts the same, whatever its size.
        copies: (n,), equal for rows that are copies of one text. None if there are none.
        names: (outputs, width), the features of the classes' names, if those are to be a prior.
    """

    features: Tensor
    targets: Tensor
    labels: Tensor
    domains: Tensor
    outputs: int
    balanced: bool = True
    copies: Tensor | None = None
    names: Tensor | None = None

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, chosen: Tensor) -> "Rows":
        return replace(
            self,
            features=self.features[chosen],
            targets=self.targets[chosen],
            labels=self.labels[chosen],
            domains=self.domains[chosen],
            copies=None if self.copies is None else self.copies[chosen],
        )

    @property
    def has_classes(self) -> bool:
        return not self.targets.is_floating_point()

    @functools.cached_property
    def groups(self) -> Tensor:
        """(n,): each row's (domain, label) group, numbered from 0."""
        labels = self.labels if self.has_classes else torch.zeros_like(self.labels)
        return (self.domains * self.outputs + labels).unique(return_inverse=True)[1]

    @functools.cached_property
    def weights(self) -> Tensor:
        """(n,), with sum 1."""
        sizes = self.groups.bincount()[self.groups].double()
        weights = 1 / sizes if self.balanced else torch.ones_like(sizes)
        if self.balanced and self.has_classes:  # a label that one domain lacks must not count less
            weights = weights / self.labels.bincount(weights)[self.labels]
        return weights / weights.sum()

    @property
    def shares(self) -> Tensor:
        """(outputs,): each class's part of `weights`, which is what a fit takes for its share."""
        return self.labels.bincount(self.weights, self.outputs).clamp_min(1e-30)

    def weights_at(self, shares: Tensor) -> Tensor:
        """`weights`, changed so that the classes have these shares."""
        weights = self.weights * (shares / self.shares)[self.labels]
        return weights / weights.sum()


class Linear(NamedTuple):
    weight: Tensor  # (width, outputs)
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return features @ self.weight + self.bias

    def scaled(self, factor: float) -> "Linear":
        return Linear(factor * self.weight, factor * self.bias)

    def then(self, other: "Linear") -> "Linear":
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
        features, weights = rows.features, rows.weights if weights is None else weights
        self._centre = weights @ features
        centred = features - self._centre
        self.has_classes = rows.has_classes
        self.name_rows = 0.0
        if rows.has_classes:
            members = torch.nn.functional.one_hot(rows.targets, rows.outputs) * weights[:, None]
            shares = members.sum(0).clamp_min(1e-30)  # a class with no rows is never predicted
            self._moments, self._offset = (
                centred.T @ members / shares,
                (shares / shares.max()).log(),
            )
            centred = centred - self._moments.T[rows.targets]
            if rows.names is not None:
                self._draw_toward(rows.names, members, weights @ centred.square().sum(1))
        else:
            targets = rows.targets.view(len(rows), -1)
            self._moments, self._offset = (
                centred.T @ (weights[:, None] * targets),
                weights @ targets,
            )
        self._variances, self._axes = torch.linalg.eigh(centred.T @ (weights[:, None] * centred))

    def _draw_toward(self, names: Tensor, members: Tensor, residual_variance: Tensor) -> None:
        shares = members.sum(0)
        sizes = shares.square() / members.square().sum(0).clamp_min(1e-300)  # Kish's
        # A class's own mean has taken up one row's worth of its spread.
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
