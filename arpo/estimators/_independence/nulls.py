"""P-values for the sum of tr(KHLH) / n over groups of rows, each with its own K and L."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from arpo.errors import require
from arpo.kernels import in_float64

# K and L, for each group.
Grams = Sequence[tuple[Tensor, Tensor]]
_VALUES_AT_ONCE = 2**18  # a working set that stays in cache


def double_centred(gram: Tensor) -> Tensor:
    """Returns HKH for a symmetric K: its rows and columns have a mean of 0."""
    means = gram.mean(-1, keepdim=True)
    return gram - means - means.mT + means.mean(-2, keepdim=True)


def _u_centred(gram: Tensor) -> Tensor:
    """Returns the centring that the unbiased statistic uses, which leaves out the diagonal."""
    n = len(gram)
    off_diagonal = gram.clone().fill_diagonal_(0)
    sums = off_diagonal.sum(-1, keepdim=True)
    return (off_diagonal - (sums + sums.T - sums.sum() / (n - 1)) / (n - 2)).fill_diagonal_(0)


def pvalue(observed: float, null: Tensor) -> float:
    """Returns the share of the null draws, with the data counted as one, that reach `observed`."""
    # A draw that ties with the data, as with labels, may differ from it by rounding.
    slack = 16 * torch.finfo(null.dtype).eps * abs(observed)
    return (1 + int((null >= observed - slack).sum())) / (1 + len(null))


def shuffled_within(groups: Sequence[Tensor], n: int, generator: torch.Generator) -> Tensor:
    """Returns a random order of n rows in which each row stays within its group."""
    order = torch.arange(n)
    for group in groups:
        rows = group.cpu()
        order[rows] = rows[torch.randperm(len(rows), generator=generator)]
    return order


def permutation(grams: Grams, draws: int, generator: torch.Generator, *, unbiased: bool) -> float:
    """Returns the p-value of a permutation test.

    Centring commutes with a permutation, so the matrices are built once and only re-indexed.
    """
    centre = _u_centred if unbiased else double_centred
    statistics = torch.zeros(draws + 1)  # the data's own comes first
    for gram_x, gram_y in grams:
        centred_x = centre(in_float64(gram_x)).float()
        centred_y = centre(in_float64(gram_y)).float()
        n = len(centred_x)
        shuffles = torch.rand(draws, n, generator=generator, dtype=torch.float64).argsort(-1)
        orders = torch.cat([torch.arange(n)[None], shuffles]).to(centred_x.device)
        chunks = orders.split(max(1, _VALUES_AT_ONCE // n**2))
        products = [_permuted_products(centred_x, centred_y, chunk) for chunk in chunks]
        statistics += torch.cat(products).cpu() / n
    return pvalue(float(statistics[0]), statistics[1:])


def _permuted_products(a: Tensor, b: Tensor, orders: Tensor) -> Tensor:
    """Returns, for each order p, the sum of a * b[p][:, p], for symmetric a and b.

    Only the blocks on and below the diagonal are gathered.
    """
    n = len(a)
    total = a.new_zeros(len(orders), dtype=torch.float64)
    height = max(1, _VALUES_AT_ONCE // n)
    for top in range(0, n, height):
        end = min(top + height, n)
        rows = b.index_select(0, orders[:, top:end].flatten()).view(len(orders), end - top, n)
        columns = orders[:, None, :end].expand(-1, end - top, -1)
        products = rows.gather(2, columns) * a[top:end, :end]
        total += 2 * products[..., :top].sum((1, 2)) + products[..., top:].sum((1, 2))
    return total.float()


def gamma(grams: Grams) -> float:
    """Returns the p-value under a gamma with the exact mean and variance over all permutations."""
    observed = 0.0
    mean = 0.0
    variance = 0.0
    for gram_x, gram_y in grams:
        centred_x = double_centred(in_float64(gram_x))
        centred_y = double_centred(in_float64(gram_y))
        n = len(centred_x)
        of_x = _moments(centred_x)
        of_y = _moments(centred_y)
        observed += float((centred_x * centred_y).sum()) / n
        mean += of_x.trace * of_y.trace / (n - 1) / n
        from_spread = 2 * (of_x.spread * of_y.spread) / (n - 1)
        from_leverage = of_x.leverage * of_y.leverage / (n * (n - 3))
        variance += (from_spread + from_leverage) / ((n * n - 1) * (n - 2)) / n**2
    if mean <= 0 or variance <= 1e-12 * mean**2:
        return 1.0
    shape = torch.tensor(mean * mean / variance, dtype=torch.float64)
    scaled = torch.tensor(max(observed, 0) * mean / variance, dtype=torch.float64)
    return float(torch.special.gammaincc(shape, scaled))


class _Moments(NamedTuple):
    """What one centred matrix contributes to the statistic's mean and variance."""

    trace: float
    spread: float  # of its eigenvalues
    leverage: float  # how uneven its diagonal is


def _moments(centred: Tensor) -> _Moments:
    n = len(centred)
    trace = float(centred.trace())
    squares = float(centred.square().sum())
    diagonal_squares = float(centred.diagonal().square().sum())
    return _Moments(
        trace=trace,
        spread=(n - 1) * squares - trace**2,
        leverage=n * (n + 1) * diagonal_squares - (n - 1) * (trace**2 + 2 * squares),
    )


def wild(
    grams: Grams, groups: Sequence[Tensor], draws: int, memory: float, generator: torch.Generator
) -> float:
    """Returns the p-value of a wild bootstrap.

    Each draw weights the rows by a random sign, which persists for about `memory` rows.
    """
    require(memory > 0, f"memory must be positive, got {memory}.")
    n = max((int(rows.max()) + 1 for rows in groups), default=0)
    flips = torch.rand(draws, n, generator=generator) < (1 - math.exp(-1 / memory)) / 2
    signs = 1.0 - 2 * (flips.cumsum(-1) % 2).double()
    observed = 0.0
    null = torch.zeros(draws, dtype=torch.float64)
    for (gram_x, gram_y), rows in zip(grams, groups, strict=True):
        products = _u_centred(in_float64(gram_x)) * _u_centred(in_float64(gram_y))
        products = products.cpu() / len(rows)
        weights = signs[:, rows.cpu()]
        observed += float(products.sum())
        null += ((weights @ products) * weights).sum(-1)
    return pvalue(observed, null)
