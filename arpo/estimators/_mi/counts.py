"""Entropy and mutual information of labels, from their counts."""

import torch
from torch import Tensor


def joint_codes(*columns: Tensor) -> Tensor:
    """(n,): a number for each distinct row of these (n,) columns, counted from 0."""
    codes = torch.zeros_like(columns[0], dtype=torch.long)
    for column in columns:
        values, own = column.unique(return_inverse=True)
        codes = (codes * len(values) + own).unique(return_inverse=True)[1]
    return codes


def entropy(*columns: Tensor) -> float:
    """Of the rows' empirical distribution, in nats."""
    shares = joint_codes(*columns).bincount().double() / len(columns[0])
    return float(torch.special.entr(shares).sum())


def adjusted_mi(x: Tensor, y: Tensor) -> float:
    """H (I - E) / (H - E): the empirical MI I, less its mean E over all shuffles of y.

    H is the smaller entropy. So it averages 0 under independence, however many labels there are,
    and is H where one side determines the other. E vanishes as the rows grow.
    """
    in_x, in_y = entropy(x), entropy(y)
    most, chance = min(in_x, in_y), _expected_mi(joint_codes(x), joint_codes(y))
    if most - chance < 1e-6:  # a side is constant, or never repeats
        return 0.0
    return most * (in_x + in_y - entropy(x, y) - chance) / (most - chance)


def _expected_mi(x: Tensor, y: Tensor) -> float:
    """Each cell's count is hypergeometric, given the sizes a and b of its row and its column."""

    def log_choose(n: Tensor, k: Tensor) -> Tensor:
        return (n + 1).lgamma() - (k + 1).lgamma() - (n - k + 1).lgamma()

    n, total = torch.tensor(len(x), dtype=torch.float64, device=x.device), 0.0
    b, columns = (own.double()[:, None] for own in y.bincount().unique(return_counts=True))
    for a, rows in zip(
        *(own.double() for own in x.bincount().unique(return_counts=True)), strict=True
    ):
        mean = a * b / n
        reach = int(8 * mean.max().sqrt()) + 16  # counts further from the mean have no weight
        k = mean.round() + torch.arange(-reach, reach + 1, device=x.device)
        chances = (log_choose(a, k) + log_choose(n - a, b - k) - log_choose(n, b)).exp()
        possible = (k >= (a + b - n).clamp_min(1)) & (k <= torch.minimum(a, b))
        terms = torch.where(possible, chances * k / n * (k / mean).log(), 0)
        total += float(rows * (columns * terms).sum())
    return total
