"""Chooses the head's settings by cross-validation within the source's training rows."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from arpo.training._head.maps import Maps
from arpo.training._head.ridge import Linear, Ridge, Rows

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


class CrossValidation:
    """Holds out each fold of the rows in turn.

    Args:
        by_domain: Makes the folds whole domains, if there are several and each has every label.
    """

    def __init__(self, rows: Rows, seed: int, *, by_domain: bool) -> None:
        order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))
        self.rows = rows = rows[order[:_MOST_ROWS]]
        names, domains = rows.domains.unique(return_inverse=True)
        labels = len(rows.labels.unique()) if rows.has_classes else 1
        complete = int(rows.groups.max()) + 1 == len(names) * labels
        self.by_domain = by_domain and len(names) > 1 and complete
        places = domains if self.by_domain else rows.groups.argsort(stable=True).argsort()
        if rows.copies is not None and not self.by_domain:
            # A copy in another fold would be answered from memory.
            texts = rows.copies.unique(return_inverse=True)[1]
            numbers = torch.arange(len(rows))
            first = numbers.scatter_reduce(0, texts, numbers, "amin", include_self=False)
            places = places[first[texts]]
        self._held_out = [places % _FOLDS == fold for fold in (places % _FOLDS).unique()]
        self._kept = []
        for held_out in self._held_out:
            kept = rows[~held_out] if len(self._held_out) > 1 else rows
            self._kept.append((kept, Ridge(kept)))

    def run(self, fit: Callable[[Rows, Ridge], Linear | Maps]) -> Trial:
        rows = self.rows
        logits = rows.features.new_zeros(len(rows), rows.outputs)
        for held_out, kept in zip(self._held_out, self._kept, strict=True):
            logits[held_out] = fit(*kept)(rows.features[held_out])
        if rows.has_classes:
            merits = (logits.argmax(1) == rows.targets).double()
        else:
            merits = -(logits - rows.targets.view_as(logits)).square().mean(1)
        score = rows.weights @ merits
        groups = (rows.groups.bincount(merits) / rows.groups.bincount()).sort().values
        worst = groups[: math.ceil(len(groups) / 4)].mean()
        error = (rows.weights * (merits - score)).norm()
        return Trial(float(score), float(worst), float(error), logits)


def last_near_the_best(scores: Sequence[float], tolerance: float) -> int:
    """Candidates come in rising order of caution, and a new domain is served by the last."""
    return max(index for index, score in enumerate(scores) if score >= max(scores) - tolerance)
