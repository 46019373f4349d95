"""Chooses the head's settings by cross-validation within the source's training rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from arpo.heads._maps import Maps
from arpo.heads._ridge import Linear, Ridge
from arpo.heads._rows import Rows

_FOLDS = 4
_MOST_ROWS = 8000


class Trial(NamedTuple):
    """How a candidate did on rows that it was not fitted on.

    Attributes:
        score: Accuracy with every (domain, label) group counted alike. For regression, minus the
            squared error.
        worst_group: The same in the worst quarter of the groups. With four, that is the worst one.
        error: The standard error of `score`.
        logits: (n, outputs).
    """

    score: float
    worst_group: float
    error: float
    logits: Tensor


class _Fold(NamedTuple):
    held_out: Tensor  # a mask over the rows
    kept: Rows
    ridge: Ridge  # of the kept rows


class CrossValidation:
    """Holds out each fold of the rows in turn.

    Args:
        by_domain: Makes the folds whole domains, if there are several and each has every label.
    """

    def __init__(self, rows: Rows, seed: int, *, by_domain: bool) -> None:
        order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))
        rows = replace(rows, positions=torch.arange(len(rows)))[order[:_MOST_ROWS]]
        self.rows = rows
        self.by_domain = by_domain and _domains_can_be_folds(rows)
        folds = _fold_numbers(rows, self.by_domain)
        numbers = folds.unique()
        self._folds = []
        for number in numbers:
            held_out = folds == number
            kept = rows[~held_out] if len(numbers) > 1 else rows
            self._folds.append(_Fold(held_out, kept, Ridge(kept)))

    def run(self, fit: Callable[[Rows, Ridge], Linear | Maps]) -> Trial:
        """Scores `fit`, which is called with each fold's other rows and their ridge problem."""
        rows = self.rows
        logits = rows.features.new_zeros(len(rows), rows.outputs)
        for fold in self._folds:
            head = fit(fold.kept, fold.ridge)
            logits[fold.held_out] = head(rows.features[fold.held_out])
        if rows.has_classes:
            merits = (logits.argmax(1) == rows.targets).double()
        else:
            merits = -(logits - rows.targets.view_as(logits)).square().mean(1)
        score = rows.weights @ merits
        by_group = rows.groups.bincount(rows.counts * merits) / rows.groups.bincount(rows.counts)
        groups = by_group.sort().values
        worst = groups[: math.ceil(len(groups) / 4)].mean()
        error = (rows.weights * (merits - score)).norm()
        return Trial(float(score), float(worst), float(error), logits)


def last_near_the_best(scores: Sequence[float], tolerance: float) -> int:
    """Returns the index of the last score that is within `tolerance` of the best.

    Candidates are listed from the boldest to the most cautious, and a new domain needs caution.
    """
    return max(index for index, score in enumerate(scores) if score >= max(scores) - tolerance)


def _domains_can_be_folds(rows: Rows) -> bool:
    domains = len(rows.domains.unique())
    labels = len(rows.labels.unique()) if rows.has_classes else 1
    groups = int(rows.groups.max()) + 1
    return domains > 1 and groups == domains * labels


def _fold_numbers(rows: Rows, by_domain: bool) -> Tensor:
    if by_domain:
        return rows.domains.unique(return_inverse=True)[1] % _FOLDS
    places = rows.groups.argsort(stable=True).argsort()  # so that each group is dealt out evenly
    if rows.copies is not None:
        # A copy in another fold would be answered from memory.
        texts = rows.copies.unique(return_inverse=True)[1]
        numbers = torch.arange(len(rows))
        first_copy = numbers.scatter_reduce(0, texts, numbers, "amin", include_self=False)
        places = places[first_copy[texts]]
    return places % _FOLDS
