"""A test's statistic from the full n x n kernel matrices."""

from typing import NamedTuple

import torch
from torch import Tensor

from arpo.estimators._centring import double_centred, u_centred
from arpo.estimators._testing.nulls import Moments

_VALUES_AT_ONCE = 2**18  # a working set that stays in cache


class GramPair(NamedTuple):
    """A `Pair` that holds K and L themselves, in float64."""

    x: Tensor
    y: Tensor
    unbiased: bool  # whether the permutation test leaves out the diagonals

    def observed(self) -> float:
        return float((double_centred(self.x) * double_centred(self.y)).sum())

    def moments(self) -> tuple[Moments, Moments]:
        return _moments(double_centred(self.x)), _moments(double_centred(self.y))

    def permuted(self, draws: int, generator: torch.Generator) -> Tensor:
        # Centring commutes with a permutation, so the matrices are only re-indexed.
        centre = u_centred if self.unbiased else double_centred
        centred_x = centre(self.x).float()
        centred_y = centre(self.y).float()
        n = len(centred_x)
        shuffles = torch.rand(draws, n, generator=generator, dtype=torch.float64).argsort(-1)
        orders = torch.cat([torch.arange(n)[None], shuffles]).to(centred_x.device)
        chunks = orders.split(max(1, _VALUES_AT_ONCE // n**2))
        return torch.cat([_permuted_products(centred_x, centred_y, chunk) for chunk in chunks])

    def signed(self, signs: Tensor) -> Tensor:
        products = (u_centred(self.x) * u_centred(self.y)).cpu()
        weights = signs.double()
        return torch.cat([products.sum()[None], ((weights @ products) * weights).sum(-1)])


def _moments(centred: Tensor) -> Moments:
    return Moments(
        trace=float(centred.trace()),
        squares=float(centred.square().sum()),
        diagonal_squares=float(centred.diagonal().square().sum()),
    )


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
