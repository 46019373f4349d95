"""DI and DS as narrow linear maps of the features, learnt under the independence terms."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from arpo.losses import Disentanglement
from arpo.training._head.ridge import Linear, Ridge, Rows

# Builds the terms from DI's width, DS's width, the numbers of labels and domains, and the weight.
BuildTerms = Callable[[int, int, int, int, float], Disentanglement]

_STEPS, _BATCH_ROWS = 50, 128
_LABELS_IN_A_BATCH = 8  # the terms compare rows within a label, so each needs several
_STEP_LENGTH = 0.15  # of a column of length 1
_DOMAIN_PENALTY = 0.3


@dataclass(frozen=True)
class Maps:
    invariant: Tensor  # (width, DI's width)
    specific: Tensor  # (width, DS's width), which is 0 where nothing is split
    head: Linear  # reads DI

    def __call__(self, features: Tensor) -> Tensor:
        return self.head(features @ self.invariant)


class _Subspace:
    """A learnt subspace of the whitened features. It starts around a ridge solution."""

    def __init__(self, ridge: Ridge, penalty: float, width: int, seed: int) -> None:
        self._ridge, self._whitener = ridge, ridge.whitener(penalty)
        self._solution = ridge.whitened(penalty)
        size, outputs = self._solution.shape
        leading = torch.linalg.svd(self._solution, full_matrices=False)[0][
            :, : outputs - ridge.has_classes
        ]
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
        narrow, weight = self._whitener @ basis, basis.T @ self._solution
        return narrow, Linear(weight, self._ridge.with_bias(narrow @ weight).bias)


def usual_width(classes: int) -> int:
    """One more than it takes to tell so many classes apart."""
    return max(2, classes)


def plain_maps(ridge: Ridge, penalty: float) -> Maps:
    """The ridge solution itself, with no DS."""
    return unsplit_maps(ridge.solve(penalty))


def unsplit_maps(head: Linear) -> Maps:
    """The head's own scores stand as DI."""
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
    """DI starts as the ridge head for the label, and DS as that for the domain.

    Each then leaves its start only as far as the terms repay the ridge objective that it loses.
    That loss is exact, so with a `weight` of 0 the head stays as it was.
    """
    names, domains = rows.domains.unique(return_inverse=True)
    by_domain = Rows(rows.features, domains, domains, rows.labels, len(names), rows.balanced)
    parts = (
        _Subspace(ridge, penalty, width, seed),
        _Subspace(Ridge(by_domain), _DOMAIN_PENALTY, usual_width(len(names)), seed + 1),
    )
    columns, classes = [part.columns for part in parts], int(rows.labels.max()) + 1
    terms = build_terms(columns[0].shape[1], columns[1].shape[1], classes, len(names), weight)
    optimiser, generator = torch.optim.Adam(columns), torch.Generator().manual_seed(seed)
    for step in range(_STEPS):
        batch = _batch(rows, generator)
        maps, losses = zip(*(part.map_and_loss() for part in parts), strict=True)
        di, ds = (_standardised(rows.features[batch] @ own).float() for own in maps)
        torch.autograd.backward(
            [*losses, *terms(di, ds, rows.labels[batch], domains[batch]).values()]
        )
        if torch.nn.utils.clip_grad_norm_(columns, 1.0).isfinite():
            length = _STEP_LENGTH * (1 - step / _STEPS)
            optimiser.param_groups[0]["lr"] = length / len(columns[0]) ** 0.5
            optimiser.step()
        optimiser.zero_grad()
    invariant, head = parts[0].map_and_head()
    return Maps(invariant, parts[1].map_and_head()[0], head)


def _batch(rows: Rows, generator: torch.Generator) -> Tensor:
    labels = torch.randperm(int(rows.labels.max()) + 1, generator=generator)
    labels = labels[torch.isin(labels, rows.labels)][:_LABELS_IN_A_BATCH]
    chances = rows.weights * torch.isin(rows.labels, labels)
    return torch.multinomial(chances, _BATCH_ROWS, replacement=True, generator=generator)


def _standardised(features: Tensor) -> Tensor:
    """Or a dimension could hide the domain from the terms by shrinking."""
    return (features - features.mean(0)) * (features.var(0) + 1e-12).rsqrt()
