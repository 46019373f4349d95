"""Frenzel and Pompe's nearest-neighbour estimate of I(x; y | z), which extends KSG's."""

import torch
from torch import Tensor

from arpo.estimators import _inputs

_PAIRS_AT_ONCE = 2**20


def conditional_ksg(x: Tensor, y: Tensor, given: Tensor, neighbours: int) -> float:
    """Returns the estimate from (n, d) rows, in the maximum norm. x and y may be labels."""
    n = len(x)
    step = max(1, _PAIRS_AT_ONCE // n)
    total = 0.0
    for start in range(0, n, step):
        rows = slice(start, start + step)
        in_given = _distances(given, rows)
        with_x = torch.maximum(_distances(x, rows), in_given)
        with_y = torch.maximum(_distances(y, rows), in_given)
        in_all = torch.maximum(with_x, with_y)
        # Each row is its own nearest neighbour. A rare label may offer fewer than were asked for.
        nearest = in_all.topk(min(neighbours + 1, n), largest=False).values
        radius = nearest.nan_to_num(posinf=0).amax(-1, keepdim=True)
        radius = radius.clamp_min(torch.finfo(radius.dtype).tiny)
        terms = _digamma_within(in_all, radius) + _digamma_within(in_given, radius)
        terms -= _digamma_within(with_x, radius) + _digamma_within(with_y, radius)
        total += float(terms.sum())
    return total / n


def _digamma_within(distances: Tensor, radius: Tensor) -> Tensor:
    return (distances < radius).sum(-1).double().digamma()


def _distances(x: Tensor, rows: slice) -> Tensor:
    """Returns the distances from these rows to all rows. Unequal labels are infinitely far."""
    if _inputs.is_labels(x):
        return torch.where(x[rows] == x.T, 0.0, torch.inf)
    distances = (x[rows, :1] - x[:, 0]).abs_()
    for column in x.T[1:]:
        torch.maximum(distances, (column[rows, None] - column).abs_(), out=distances)
    return distances
