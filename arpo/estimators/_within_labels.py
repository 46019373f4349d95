"""Averages a statistic over the labels of `given`.

A label with enough rows is measured alone. With many labels in a small batch hardly any has, so the
labels that have fewer rows, but at least two, are measured together as a pool.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from arpo.estimators import _inputs

# From x, y and a (groups, n) mask of rows, to the (..., groups) values.
OfGroups = Callable[[Tensor, Tensor, Tensor], Tensor]
# From the indices of a pool's rows to the (...) value, or to None if the pool is of no use.
OfPool = Callable[[Tensor], Tensor | None]

_MOST_LABELS_IN_A_POOL = 256  # as a pool's statistic may take n x n memory


def mean_within_labels(
    of_groups: OfGroups,
    of_pool: OfPool,
    x: Tensor,
    y: Tensor,
    given: Tensor,
    fewest: int = _inputs.SMALLEST_GROUP,
) -> Tensor:
    """Returns the mean over the labels that have `fewest` rows and the pools, weighted by rows.

    If there are none, it is 0 with a graph.
    """
    given = given.long()
    labels, counts = _inputs.label_counts(given)
    total = _inputs.zero_like(x, y)
    rows = 0

    is_large = counts >= fewest
    members = labels[is_large, None] == given
    if len(members):
        total = total + (of_groups(x, y, members) * counts[is_large]).sum(-1)
        rows += int(counts[is_large].sum())

    small = labels[~is_large & (counts >= 2)]
    if len(small) >= 2:
        for pooled in small.tensor_split(math.ceil(len(small) / _MOST_LABELS_IN_A_POOL)):
            kept = (pooled[:, None] == given).any(0).nonzero()[:, 0]
            value = of_pool(kept)
            if value is not None:
                total = total + value * len(kept)
                rows += len(kept)
    return total / max(rows, 1)


def one_by_one(
    statistic: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor, members: Tensor
) -> Tensor:
    """Returns the (..., groups) values of a statistic, on the rows of each of the masks."""
    return torch.stack([statistic(x[..., kept, :], y[..., kept, :]) for kept in members], -1)


def centring(labels: Tensor, like: Tensor) -> Tensor:
    """Returns the (n, n) matrix that subtracts from each row the mean of its label's rows."""
    same = (labels[:, None] == labels).to(like.device).to(like.dtype)
    identity = torch.eye(len(labels), dtype=like.dtype, device=like.device)
    return identity - same / same.sum(-1, keepdim=True)


def centred(x: Tensor, labels: Tensor) -> Tensor:
    """Returns features less their label's mean, scaled to keep their variance within the label."""
    matrix = centring(labels, x)
    # Measured from one of its label's rows, a feature that is constant there is exactly 0.
    first = (labels[:, None] == labels).to(torch.uint8).argmax(-1)
    return matrix @ (x - x[..., first, :]) * matrix.diagonal().rsqrt()[:, None]


def centred_pair(x: Tensor, y: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Returns x and y, each `centred` unless it holds labels.

    If both do, x becomes indicator columns, since one side must lose its labels' means.
    """
    if _inputs.is_labels(y):
        return centred(_inputs.one_hot(x, torch.float32), labels), y
    if _inputs.is_labels(x):
        return x, centred(y, labels)
    return centred(x, labels), centred(y, labels)
