"""Entropy and mutual information of labels, from their counts."""

import torch
from torch import Tensor


def joint_codes(*columns: Tensor) -> Tensor:
    """Returns (n,) codes, counted from 0, that are equal where all the (n,) columns are."""
    codes = torch.zeros_like(columns[0], dtype=torch.long)
    for column in columns:
        values, column_codes = column.unique(return_inverse=True)
        _, codes = (codes * len(values) + column_codes).unique(return_inverse=True)
    return codes


def entropy(*columns: Tensor) -> float:
    """Returns the joint entropy of the columns' empirical distribution, in nats."""
    shares = joint_codes(*columns).bincount().double() / len(columns[0])
    return float(torch.special.entr(shares).sum())


def adjusted_mi(x: Tensor, y: Tensor) -> float:
    """Returns MI adjusted for chance, H (I - E) / (H - E), in nats.

    I is the empirical MI, E its mean over all shuffles of y, and H the smaller entropy. So the
    result averages 0 under independence, however many labels there are, and is H where one side
    determines the other. E vanishes as the rows grow.
    """
    entropy_x = entropy(x)
    entropy_y = entropy(y)
    ceiling = min(entropy_x, entropy_y)
    chance = _expected_mi(joint_codes(x), joint_codes(y))
    if ceiling - chance < 1e-6:  # a side is constant, or never repeats
        return 0.0
    empirical = entropy_x + entropy_y - entropy(x, y)
    return ceiling * (empirical - chance) / (ceiling - chance)


def _expected_mi(x: Tensor, y: Tensor) -> float:
    """Returns the mean empirical MI over all shuffles of y.

    In the contingency table, a cell's count k is hypergeometric, given the totals a of its row and
    b of its column. Rows of one total are handled together, and so are columns.
    """
    n = torch.tensor(len(x), dtype=torch.float64, device=x.device)
    row_totals, row_repeats = x.bincount().unique(return_counts=True)
    column_totals, column_repeats = y.bincount().unique(return_counts=True)
    b = column_totals.double()[:, None]
    expected = 0.0
    for a, repeats in zip(row_totals.double(), row_repeats, strict=True):
        mean = a * b / n
        reach = int(8 * mean.max().sqrt()) + 16  # counts further from the mean have no weight
        k = mean.round() + torch.arange(-reach, reach + 1, device=x.device)
        chances = (_log_choose(a, k) + _log_choose(n - a, b - k) - _log_choose(n, b)).exp()
        possible = (k >= (a + b - n).clamp_min(1)) & (k <= torch.minimum(a, b))
        terms = torch.where(possible, chances * k / n * (k / mean).log(), 0)
        expected += float(repeats * (column_repeats[:, None] * terms).sum())
    return expected


def _log_choose(n: Tensor, k: Tensor) -> Tensor:
    return (n + 1).lgamma() - (k + 1).lgamma() - (n - k + 1).lgamma()
