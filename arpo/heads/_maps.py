"""DI and DS as narrow linear maps of the features, learnt under the independence terms."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from arpo.heads._ridge import Linear, Ridge
from arpo.heads._rows import Rows
from arpo.losses import Disentanglement

# Builds the terms from DI's width, DS's width, the numbers of labels and domains, and the weight.
BuildTerms = Callable[[int, int, int, int, float], Disentanglement]

_STEPS = 50
_BATCH_ROWS = 128
_LABELS_IN_A_BATCH = 8  # the terms compare rows within a label, so each needs several
_STEP_LENGTH = 0.15  # of a column of length 1
_DOMAIN_PENALTY = 0.3


@dataclass(frozen=True)
class Maps:
    """From standardised features to DI and DS, and from DI to the logits."""

    invariant: Tensor  # (width, DI's width)
    specific: Tensor  # (width, DS's width), which is 0 where nothing is split
    head: Linear  # reads DI

    def __call__(self, features: Tensor) -> Tensor:
        return self.head(features @ self.invariant)


class _Subspace:
    """A learnt subspace of the whitened features. It starts around a ridge solution."""

    def __init__(self, ridge: Ridge, penalty: float, width: int, seed: int) -> None:
        self._ridge = ridge
        self._whitener = ridge.whitener(penalty)
        self._solution = ridge.whitened(penalty)
        size, outputs = self._solution.shape
        rank = outputs - 1 if ridge.has_classes else outputs
        leading = torch.linalg.svd(self._solution, full_matrices=False).U[:, :rank]
        spare = torch.randn(size, width, generator=torch.Generator().manual_seed(seed))
        columns = torch.cat([leading, spare.double()], 1)[:, : min(width, size)]
        self.columns = torch.linalg.qr(columns)[0].contiguous().requires_grad_()

    def map_and_loss(self) -> tuple[Tensor, Tensor]:
        """The map, and the share of the ridge solution's gain that a head on it would lose."""
        basis = torch.linalg.qr(self.columns)[0]
        kept = (basis.T @ self._solution).square().sum()
        return self._whitener @ basis, 1 - kept / self._solution.square().sum().clamp_min(1e-30)

    @torch.no_grad()
    def map_and_head(self) -> tuple[Tensor, Linear]:
        """The head is the ridge solution within the subspace."""
        basis = torch.linalg.qr(self.columns)[0]
        narrow = self._whitener @ basis
        weight = basis.T @ self._solution
        return narrow, Linear(weight, self._ridge.with_bias(narrow @ weight).bias)


def usual_width(classes: int) -> int:
    """Returns one dimension more than is needed to tell that many classes apart."""
    return max(2, classes)


def plain_maps(ridge: Ridge, penalty: float) -> Maps:
    """Returns the ridge solution as it is, with no DS."""
    return unsplit_maps(ridge.solve(penalty))


def unsplit_maps(head: Linear) -> Maps:
    """Returns maps in which DI is the head's scores, and there is no DS."""
    weight, bias = head
    return Maps(weight, weight[:, :0], Linear(torch.eye(len(bias)).to(bias), bias))


@torch.enable_grad()
def split_maps(
    rows: Rows,
    ridge: Ridge,
    build_terms: BuildTerms,
    *,
    penalty: float,
    weight: float,
    width: int,
    seed: int,
) -> Maps:
    """Learns DI and DS, from the ridge heads for the label and for the domain.

    It minimises the independence terms plus the ridge objective that each subspace loses. That
    loss is exact, so with a `weight` of 0 the head stays as it was.
    """
    distinct_domains, domains = rows.domains.unique(return_inverse=True)
    domain_count = len(distinct_domains)
    by_domain = Rows(
        rows.features,
        domains,
        domains,
        rows.labels,
        domain_count,
        rows.balanced,
        sample_weights=rows.sample_weights,
    )
    invariant = _Subspace(ridge, penalty, width, seed)
    specific = _Subspace(Ridge(by_domain), _DOMAIN_PENALTY, usual_width(domain_count), seed + 1)
    terms = build_terms(
        invariant.columns.shape[1],
        specific.columns.shape[1],
        int(rows.labels.max()) + 1,
        domain_count,
        weight,
    )
    columns = [invariant.columns, specific.columns]
    optimiser = torch.optim.Adam(columns)
    generator = torch.Generator().manual_seed(seed)
    for step in range(_STEPS):
        batch = _batch(rows, generator)
        invariant_map, invariant_loss = invariant.map_and_loss()
        specific_map, specific_loss = specific.map_and_loss()
        di = _standardised(rows.features[batch] @ invariant_map).float()
        ds = _standardised(rows.features[batch] @ specific_map).float()
        penalties = terms(di, ds, rows.labels[batch], domains[batch])
        torch.autograd.backward([invariant_loss, specific_loss, *penalties.values()])
        if torch.nn.utils.clip_grad_norm_(columns, 1.0).isfinite():
            length = _STEP_LENGTH * (1 - step / _STEPS)
            optimiser.param_groups[0]["lr"] = length / len(invariant.columns) ** 0.5
            optimiser.step()
        optimiser.zero_grad()
    invariant_map, head = invariant.map_and_head()
    specific_map, _ = specific.map_and_head()
    return Maps(invariant_map, specific_map, head)


def _batch(rows: Rows, generator: torch.Generator) -> Tensor:
    labels = torch.randperm(int(rows.labels.max()) + 1, generator=generator)
    labels = labels[torch.isin(labels, rows.labels)][:_LABELS_IN_A_BATCH]
    chances = rows.weights * torch.isin(rows.labels, labels)
    return torch.multinomial(chances, _BATCH_ROWS, replacement=True, generator=generator)


def _standardised(features: Tensor) -> Tensor:
    """Scales each dimension, so that none can hide the domain from the terms by shrinking."""
    return (features - features.mean(0)) * (features.var(0) + 1e-12).rsqrt()
