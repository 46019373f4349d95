"""The rows that a head is fitted to, and the weight of each."""

import functools
from dataclasses import dataclass, replace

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
        copies: (n,), equal for rows that are copies of one text. None if there are none.
        names: (outputs, width), the features of the classes' names, if those are to be a prior.
        positions: (n,), where each row was before they were shuffled, if they were.
        sample_weights: (n,), how much each row counts, on any scale. None counts them alike.
    """

    features: Tensor
    targets: Tensor
    labels: Tensor
    domains: Tensor
    outputs: int
    balanced: bool = True
    copies: Tensor | None = None
    names: Tensor | None = None
    positions: Tensor | None = None
    sample_weights: Tensor | None = None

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
            positions=None if self.positions is None else self.positions[chosen],
            sample_weights=self.counts[chosen],
        )

    @property
    def has_classes(self) -> bool:
        return not self.targets.is_floating_point()

    @functools.cached_property
    def groups(self) -> Tensor:
        """(n,): each row's (domain, label) group, numbered from 0."""
        labels = self.labels if self.has_classes else torch.zeros_like(self.labels)
        return (self.domains * self.outputs + labels).unique(return_inverse=True)[1]

    @property
    def counts(self) -> Tensor:
        """(n,): the `sample_weights`, or else ones."""
        if self.sample_weights is None:
            return torch.ones(len(self), dtype=torch.float64)
        return self.sample_weights

    @functools.cached_property
    def effective_counts(self) -> Tensor:
        """(n,): `counts`, scaled to sum to the effective sample size, to set against a prior."""
        return self.counts * (self.counts.sum() / self.counts.square().sum())

    @property
    def effective_rows(self) -> float:
        return float(self.effective_counts.sum())

    @functools.cached_property
    def weights(self) -> Tensor:
        """(n,): each row's weight in a fit. They sum to 1."""
        weights = self.counts
        if self.balanced:
            weights = weights / self.groups.bincount(weights)[self.groups]
        if self.balanced and self.has_classes:  # a label that one domain lacks must not count less
            weights = weights / self.labels.bincount(weights)[self.labels]
        return weights / weights.sum()

    @property
    def shares(self) -> Tensor:
        """(outputs,): each class's part of `weights`, which is what a fit takes for its share."""
        return self.labels.bincount(self.weights, self.outputs).clamp_min(1e-30)

    def weights_at(self, shares: Tensor) -> Tensor:
        """Returns `weights`, changed so that the classes have these shares."""
        weights = self.weights * (shares / self.shares)[self.labels]
        return weights / weights.sum()
