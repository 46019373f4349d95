"""P-values for the sum of tr(KHLH) / n over groups of rows, each with its own K and L."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from arpo.errors import require
from arpo.kernels import in_float64

Grams = Sequence[tuple[Tensor, Tensor]]
_VALUES_AT_ONCE = 2**18  # a working set that stays in cache


def double_centred(gram: Tensor) -> Tensor:
    means = gram.mean(-1, keepdim=True)
    return gram - means - means.mT + means.mean(-2, keepdim=True)


def _u_centred(gram: Tensor) -> Tensor:
    n, hollow = len(gram), gram.clone().fill_diagonal_(0)
    sums = hollow.sum(-1, keepdim=True)
    return (hollow - (sums + sums.T - sums.sum() / (n - 1)) / (n - 2)).fill_diagonal_(0)


def share_at_least(observed: float, null: Tensor) -> float:
    # A draw that ties with the data, as with labels, may differ from it by rounding.
    slack = 16 * torch.finfo(null.dtype).eps * abs(observed)
    return (1 + int((null >= observed - slack).sum())) / (1 + len(null))


def shuffled_within(groups: Sequence[Tensor], n: int, generator: torch.Generator) -> Tensor:
    order = torch.arange(n)
    for rows in groups:
        order[rows.cpu()] = rows.cpu()[torch.randperm(len(rows), generator=generator)]
    return order


def permutation(grams: Grams, draws: int, generator: torch.Generator, *, unbiased: bool) -> float:
    """Centring commutes with a permutation, so the matrices are built once and only re-indexed."""
    totals, centred = torch.zeros(draws + 1), _u_centred if unbiased else double_centred
    for pair in grams:
        a, b = (centred(in_float64(gram)).float() for gram in pair)
        n = len(a)
        shuffles = torch.rand(draws, n, generator=generator, dtype=torch.float64).argsort(-1)
        orders = torch.cat([torch.arange(n)[None], shuffles]).to(a.device)
        chunks = orders.split(max(1, _VALUES_AT_ONCE // n**2))
        totals += torch.cat([_permuted_products(a, b, chunk) for chunk in chunks]).cpu() / n
    return share_at_least(float(totals[0]), totals[1:])


def _permuted_products(a: Tensor, b: Tensor, orders: Tensor) -> Tensor:
    """For each order p, the sum of a * b[p][:, p], for symmetric a and b.

    Only the blocks on and below the diagonal are gathered.
    """
    n, total = len(a), a.new_zeros(len(orders), dtype=torch.float64)
    height = max(1, _VALUES_AT_ONCE // n)
    for top in range(0, n, height):
        end = min(top + height, n)
        rows = b.index_select(0, orders[:, top:end].flatten()).view(len(orders), end - top, n)
        products = (
            rows.gather(2, orders[:, None, :end].expand(-1, end - top, -1)) * a[top:end, :end]
        )
        total += 2 * products[..., :top].sum((1, 2)) + products[..., top:].sum((1, 2))
    return total.float()


def gamma(grams: Grams) -> float:
    """A gamma distribution with the exact mean and variance over all permutations."""
    observed = mean = variance = 0.0
    for pair in grams:
        a, b = (double_centred(in_float64(gram)) for gram in pair)
        n = len(a)
        trace, spread, leverage = (p * q for p, q in zip(_moments(a), _moments(b), strict=True))
        observed += float((a * b).sum()) / n
        mean += trace / (n - 1) / n
        variance += (
            (2 * spread / (n - 1) + leverage / (n * (n - 3))) / ((n * n - 1) * (n - 2)) / n**2
        )
    if mean <= 0 or variance <= 1e-12 * mean**2:
        return 1.0
    shape, scaled = torch.tensor([mean, max(observed, 0)], dtype=torch.float64) * mean / variance
    return float(torch.special.gammaincc(shape, scaled))


def _moments(a: Tensor) -> tuple[float, float, float]:
    n, trace, squares = len(a), float(a.trace()), float(a.square().sum())
    leverage = n * (n + 1) * float(a.diagonal().square().sum()) - (n - 1) * (trace**2 + 2 * squares)
    return trace, (n - 1) * squares - trace**2, leverage


def wild(
    grams: Grams, groups: Sequence[Tensor], draws: int, memory: float, generator: torch.Generator
) -> float:
    """Weights each row by a random sign that persists for about `memory` rows."""
    require(memory > 0, f"memory must be positive, got {memory}.")
    n = max((int(rows.max()) + 1 for rows in groups), default=0)
    flips = torch.rand(draws, n, generator=generator) < (1 - math.exp(-1 / memory)) / 2
    signs = 1.0 - 2 * (flips.cumsum(-1) % 2).double()
    observed, null = 0.0, torch.zeros(draws, dtype=torch.float64)
    for (a, b), rows in zip(grams, groups, strict=True):
        products = (_u_centred(in_float64(a)) * _u_centred(in_float64(b))).cpu() / len(rows)
        weights = signs[:, rows.cpu()]
        observed += float(products.sum())
        null += ((weights @ products) * weights).sum(-1)
    return share_at_least(observed, null)
