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
        targets: (n,) classes, (n,) numbers for regression, or (n, outputs) of 0s and 1s.
        labels: (n,) classes. For the other targets, what the task has in their place.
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
        self.has_classes = rows.has_classes
        if rows.has_classes:
            members = torch.nn.functional.one_hot(rows.targets, rows.outputs) * weights[:, None]
            shares = members.sum(0).clamp_min(1e-30)  # a class with no rows is never predicted
            self._moments, self._offset = (
                centred.T @ members / shares,
                (shares / shares.max()).log(),
            )
            centred = centred - self._moments.T[rows.targets]
        else:
            targets = rows.targets.view(len(rows), -1)
            self._moments, self._offset = (
                centred.T @ (weights[:, None] * targets),
                weights @ targets,
            )
        self._variances, self._axes = torch.linalg.eigh(centred.T @ (weights[:, None] * centred))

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


def calibrated(head: Linear, held_out: Tensor, rows: Rows) -> Linear:
    """Turns the head's scores into logits, by those on held-out rows. A number stays as it is."""
    if rows.has_classes:
        return head.scaled(_inverse_temperature(held_out, rows))
    if rows.targets.ndim == 1:
        return head
    slopes, offsets = _platt_scaling(held_out, rows)
    return Linear(head.weight * slopes, head.bias * slopes + offsets)


@torch.enable_grad()
def _platt_scaling(scores: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
    """A slope and an offset for each label. A rare label's slope is drawn to the others'."""
    spread, centre = torch.std_mean(scores, 0)
    spread = spread.clamp_min(1e-9)
    log_slopes, offsets = (torch.zeros_like(centre, requires_grad=True) for _ in range(2))
    solver = torch.optim.LBFGS([log_slopes, offsets], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        solver.zero_grad()
        logits = (scores - centre) / spread * log_slopes.exp() + offsets
        each = torch.nn.functional.binary_cross_entropy_with_logits(
            logits, rows.targets, reduction="sum"
        )
        prior = (log_slopes - log_slopes.mean()).square() + (
            log_slopes.square() + offsets.square() / 20
        ) / 2
        (total := (each + prior.sum()) / len(rows)).backward()
        return total

    solver.step(loss)
    slopes = log_slopes.detach().exp() / spread
    return slopes, offsets.detach() - slopes * centre


def _inverse_temperature(logits: Tensor, rows: Rows) -> float:
    """The targets are smoothed as in Platt scaling, so that separable rows give a finite factor."""
    logits = (logits - logits.amax(1, keepdim=True)).clamp_min(-1e6)
    spread = float(-logits.topk(2).values[:, 1].median()) or 1.0

    def loss(factor: float) -> float:
        probability = (factor * logits).softmax(1).gather(1, rows.targets[:, None])[:, 0]
        noise = 1 / (len(rows) + 2)
        each = (1 - noise) * (probability + 1e-6).log() + noise * (1 + 1e-6 - probability).log()
        return float(-rows.weights @ each)

    return min((math.exp(step / 8) / spread for step in range(-24, 25)), key=loss)
