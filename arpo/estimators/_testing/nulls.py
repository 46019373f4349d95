"""Null distributions of the sum of tr(KHLH) / n over groups of rows, each with its own K and L."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

_VALUES_AT_ONCE = 2**22


class Moments(NamedTuple):
    """The sums of one centred matrix that fix the statistic's mean and variance."""

    trace: float
    squares: float
    diagonal_squares: float


class Pair(Protocol):
    """K and L for one group of rows. Each method leaves out the division by n."""

    def observed(self) -> float:
        """Returns tr(KHLH)."""

    def moments(self) -> tuple[Moments, Moments]:
        """Returns those of HKH, and those of HLH."""

    def permuted(self, draws: int, generator: torch.Generator) -> Tensor:
        """Returns the statistic of the data, and then of each of `draws` shuffles of y."""

    def signed(self, signs: Tensor) -> Tensor:
        """Returns the statistic of the data, and then with each of the (draws, n) row signs."""


class Verdict(NamedTuple):
    observed: float
    pvalue: float
    null: Tensor | None


def from_draws(statistics: Tensor, precision: torch.dtype = torch.float32) -> Verdict:
    """Ranks the first statistic, the data's, among them all."""
    observed = float(statistics[0])
    null = statistics[1:].cpu()
    # A draw that ties with the data, as with labels, may differ from it by rounding.
    slack = 16 * torch.finfo(precision).eps * abs(observed)
    return Verdict(observed, (1 + int((null >= observed - slack).sum())) / (1 + len(null)), null)


def from_moments(observed: float, mean: float, variance: float) -> Verdict:
    """Places the statistic in the gamma distribution that has this mean and variance."""
    if mean <= 0 or variance <= 1e-12 * mean**2:
        return Verdict(observed, 1.0, None)
    shape = torch.tensor(mean * mean / variance, dtype=torch.float64)
    scaled = torch.tensor(max(observed, 0) * mean / variance, dtype=torch.float64)
    return Verdict(observed, float(torch.special.gammaincc(shape, scaled)), None)


def permutation(
    pairs: Iterable[Pair], groups: Sequence[Tensor], draws: int, generator: torch.Generator
) -> Verdict:
    """Runs a permutation test, which shuffles each group by itself."""
    statistics = torch.zeros(draws + 1, dtype=torch.float64)
    for pair, rows in zip(pairs, groups, strict=True):
        statistics += pair.permuted(draws, generator).cpu().double() / len(rows)
    return from_draws(statistics / sum(map(len, groups)))


def gamma(pairs: Iterable[Pair], groups: Sequence[Tensor]) -> Verdict:
    """Runs a test against a gamma with the exact mean and variance over all permutations."""
    observed = 0.0
    mean = 0.0
    variance = 0.0
    for pair, rows in zip(pairs, groups, strict=True):
        n = len(rows)
        of_x, of_y = pair.moments()
        observed += pair.observed() / n
        mean += of_x.trace * of_y.trace / (n - 1) / n
        from_spread = 2 * (_spread(of_x, n) * _spread(of_y, n)) / (n - 1)
        from_leverage = _leverage(of_x, n) * _leverage(of_y, n) / (n * (n - 3))
        variance += (from_spread + from_leverage) / ((n * n - 1) * (n - 2)) / n**2
    total = sum(map(len, groups))
    return from_moments(observed / total, mean / total, variance / total**2)


def _spread(moments: Moments, n: int) -> float:
    """Returns how uneven the matrix's eigenvalues are."""
    return (n - 1) * moments.squares - moments.trace**2


def _leverage(moments: Moments, n: int) -> float:
    """Returns how uneven the matrix's diagonal is."""
    expected = (n - 1) * (moments.trace**2 + 2 * moments.squares)
    return n * (n + 1) * moments.diagonal_squares - expected


def wild(
    pairs: Iterable[Pair],
    groups: Sequence[Tensor],
    draws: int,
    memory: float,
    generator: torch.Generator,
) -> Verdict:
    """Runs a wild bootstrap.

    Each draw weights the rows by a random sign, which persists for about `memory` rows.
    """
    n = max(int(rows.max()) + 1 for rows in groups)
    signs = torch.empty(draws, n, dtype=torch.int8)
    for part in signs.split(max(1, _VALUES_AT_ONCE // n)):
        flips = torch.rand(part.shape, generator=generator) < (1 - math.exp(-1 / memory)) / 2
        part.copy_(1 - 2 * (flips.cumsum(-1) % 2))
    statistics = torch.zeros(draws + 1, dtype=torch.float64)
    for pair, rows in zip(pairs, groups, strict=True):
        statistics += pair.signed(signs[:, rows]).cpu() / len(rows)
    return from_draws(statistics / sum(map(len, groups)), torch.float64)
