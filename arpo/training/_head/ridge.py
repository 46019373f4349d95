"""A linear head in closed form: shrunk linear discriminants, or ridge regression."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


@dataclass(frozen=True)
class Rows:
    """Standardised features, in float64 on the CPU, with what is known of each row.

    Attributes:
        features: (n, width).
        targets: (n,) classes, or numbers for regression.
        labels: (n,) classes. For regression, the thirds of its range.
        domains: (n,).
        outputs: The number of logits. 1 is regression.
        balanced: Whether every (domain, label) group counts the same, whatever its size.
    """

    features: Tensor
    targets: Tensor
    labels: Tensor
    domains: Tensor
    outputs: int
    balanced: bool = True

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, chosen: Tensor) -> "Rows":
        columns = (self.features, self.targets, self.labels, self.domains)
        features, targets, labels, domains = (column[chosen] for column in columns)
        return Rows(features, targets, labels, domains, self.outputs, self.balanced)

    @functools.cached_property
    def groups(self) -> Tensor:
        """(n,): each row's (domain, label) group, numbered from 0."""
        labels = self.labels if self.outputs > 1 else torch.zeros_like(self.labels)
        return (self.domains * self.outputs + labels).unique(return_inverse=True)[1]

    @functools.cached_property
    def weights(self) -> Tensor:
        """(n,), with sum 1."""
        sizes = self.groups.bincount()[self.groups].double()
        weights = 1 / sizes if self.balanced else torch.ones_like(sizes)
        if self.balanced and self.outputs > 1:  # a label that one domain lacks must not count less
            weights = weights / self.labels.bincount(weights)[self.labels]
        return weights / weights.sum()


class Linear(NamedTuple):
    weight: Tensor  # (width, outputs)
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return features @ self.weight + self.bias

    def scaled(self, factor: float) -> "Linear":
        return Linear(factor * self.weight, factor * self.bias)


class Ridge:
    """Solves (S + penalty * I / width) W = B for any penalty, from one eigendecomposition.

    For classes, S is the covariance within them and B holds their means. Unlike a ridge regression
    on one-hot labels, that does not let one class mask another. For numbers, S is the whole
    covariance and B the covariance with the target. A penalty of 1 is a feature's variance.
    """

    def __init__(self, rows: Rows, weights: Tensor | None = None) -> None:
        features, weights = rows.features, rows.weights if weights is None else weights
        self._centre = weights @ features
        centred = features - self._centre
        if rows.outputs > 1:
            members = torch.nn.functional.one_hot(rows.targets, rows.outputs) * weights[:, None]
            shares = members.sum(0).clamp_min(1e-30)  # a class with no rows is never predicted
            self._moments, self._offset = (
                centred.T @ members / shares,
                (shares / shares.max()).log(),
            )
            centred = centred - self._moments.T[rows.targets]
        else:
            self._moments = centred.T @ (weights * rows.targets)[:, None]
            self._offset = (weights @ rows.targets)[None]
        self._variances, self._axes = torch.linalg.eigh(centred.T @ (weights[:, None] * centred))

    def solve(self, penalty: float) -> Linear:
        return self.with_bias(self.whitener(penalty) @ self.whitened(penalty))

    def with_bias(self, weight: Tensor) -> Linear:
        bias = self._offset - self._centre @ weight
        if len(bias) > 1:
            bias = bias - (self._moments * weight).sum(0) / 2
        return Linear(weight, bias)

    def whitened(self, penalty: float) -> Tensor:
        """The solution's weight is `whitener @ whitened`."""
        return self.whitener(penalty).T @ self._moments

    def whitener(self, penalty: float) -> Tensor:
        """R with R R^T = (S + penalty)^-1. Moving W by R U raises the objective by |U|^2."""
        return self._axes * (self._variances.clamp_min(0) + penalty / len(self._axes)).rsqrt()


def inverse_temperature(logits: Tensor, rows: Rows) -> float:
    """The factor that calibrates held-out logits. A regression's stay as they are.

    The targets are smoothed as in Platt scaling, so that separable rows give a finite factor.
    """
    if rows.outputs == 1:
        return 1.0
    logits = (logits - logits.amax(1, keepdim=True)).clamp_min(-1e6)
    spread = float(-logits.topk(2).values[:, 1].median()) or 1.0

    def loss(factor: float) -> float:
        probability = (factor * logits).softmax(1).gather(1, rows.targets[:, None])[:, 0]
        noise = 1 / (len(rows) + 2)
        each = (1 - noise) * (probability + 1e-6).log() + noise * (1 + 1e-6 - probability).log()
        return float(-rows.weights @ each)

    return min((math.exp(step / 8) / spread for step in range(-24, 25)), key=loss)
