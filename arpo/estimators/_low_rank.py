"""Approximates a kernel's n x n matrix by a few features for each row, in linear memory."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from arpo.errors import require
from arpo.kernels import in_float64, pairwise_distances, profile

# Maps (n, d) and (m, d) rows to their (n, m) kernel values.
KernelFunction = Callable[[Tensor, Tensor], Tensor]
ROWS_AT_ONCE = 8192
_PIVOTS_AT_ONCE = 32
_DIAGONAL_BLOCK = 64
# A direction with less than this share of the tolerance is dropped, as it may be rounding noise.
_NEGLIGIBLE = 0.01


class Kernel(NamedTuple):
    """A kernel on one sample. Its bandwidth is fixed, so any part of its matrix can be computed."""

    rows: Tensor  # (n, d), or the (n, n) matrix itself
    function: KernelFunction | None  # None where `rows` is the matrix

    def between(self, first: Tensor, second: Tensor) -> Tensor:
        """Returns the part of the matrix at these row and column indices, in float64."""
        first = first.to(self.rows.device)
        second = second.to(self.rows.device)
        if self.function is None:
            return in_float64(self.rows[first[:, None], second])
        return in_float64(self.function(self.rows[first], self.rows[second]))


class Components(NamedTuple):
    """The leading eigenvectors and eigenvalues of a centred kernel matrix, the largest first."""

    vectors: Tensor  # (n, rank), in float32
    values: Tensor  # (rank,), in float64

    def features(self) -> Tensor:
        """Returns (n, rank) features, whose inner products are the centred kernel."""
        return self.vectors * self.values.sqrt().float()


def named_kernel(rows: Tensor, name: str, sigma: Tensor | float = 1.0) -> Kernel:
    """Returns one of `arpo.kernels.KERNELS` on these rows. Labels always get "label"."""
    if not rows.is_floating_point():
        return Kernel(rows, lambda first, second: first == second.mT)
    return Kernel(rows, functools.partial(_of_distances, name, float(sigma)))


def _of_distances(name: str, sigma: float, first: Tensor, second: Tensor) -> Tensor:
    squared = pairwise_distances(in_float64(first), in_float64(second), squared=True)
    return profile(name, squared, squared.new_tensor(sigma))


def principal_components(
    kernel: Kernel, rank: int, tolerance: float, generator: torch.Generator
) -> Components:
    """Returns at most `rank` components, or fewer if they miss under `tolerance` of the trace."""
    factor = _cholesky(kernel, rank, tolerance, generator)
    factor -= factor.mean(1, keepdim=True)
    values, directions = torch.linalg.eigh(factor @ factor.T)
    kept = values.cumsum(0) > tolerance * values.sum()
    values = values[kept].flip(0)
    to_vectors = directions[:, kept].flip(1) / values.sqrt()
    vectors = factor.new_empty(factor.shape[1], len(values), dtype=torch.float32)
    for part, out in zip(factor.T.split(ROWS_AT_ONCE), vectors.split(ROWS_AT_ONCE), strict=True):
        out.copy_(part @ to_vectors)
    return Components(vectors, values)


def _cholesky(kernel: Kernel, rank: int, tolerance: float, generator: torch.Generator) -> Tensor:
    """Returns a (rank, n) F such that F'F is near the kernel, up to terms that centring removes.

    It is a Cholesky factor whose pivots are drawn in proportion to what is still unexplained. So
    it finds rare labels, which uniform draws miss, and is not spent on outliers, as greedy pivots
    are.
    """
    n = len(kernel.rows)
    # Measured from one row, the distance kernel is positive definite too.
    origin = torch.randint(n, (1,), generator=generator)
    to_origin = _columns(kernel, origin)[0]
    at_origin = to_origin[int(origin)]
    unexplained = (_diagonal(kernel) - 2 * to_origin + at_origin).clamp_min(0)
    require(bool(unexplained.isfinite().all()), "The kernel gave NaN or infinity.")
    enough = tolerance * float(unexplained.sum()) / 4  # the origin adds to the centred trace

    factor = unexplained.new_empty(min(rank, n), n)
    filled = 0
    while filled < len(factor) and unexplained.sum() > enough:
        count = min(_PIVOTS_AT_ONCE, len(factor) - filled)
        pivots = _draw(unexplained.cpu(), count, generator)
        on_device = pivots.to(factor.device)
        columns = _columns(kernel, pivots)
        columns -= to_origin
        columns -= to_origin[on_device, None] - at_origin
        scale = columns[:, on_device].trace()
        columns.addmm_(factor[:filled, on_device].T, factor[:filled], alpha=-1)
        values, directions = torch.linalg.eigh(columns[:, on_device])
        kept = values > _NEGLIGIBLE * tolerance * scale.abs()
        if not kept.any():
            break
        added = factor[filled : filled + int(kept.sum())]
        torch.mm((directions[:, kept] / values[kept].sqrt()).T, columns, out=added)
        filled += len(added)
        for row in added:
            unexplained.addcmul_(row, row, value=-1)
        unexplained.clamp_min_(0)
    return factor[:filled]


def _diagonal(kernel: Kernel) -> Tensor:
    n = len(kernel.rows)
    diagonal = _empty(kernel, n)
    for rows in torch.arange(n).split(_DIAGONAL_BLOCK):
        diagonal[rows] = kernel.between(rows, rows).diagonal()
    return diagonal


def _empty(kernel: Kernel, *shape: int) -> Tensor:
    """Returns a tensor in the dtype and on the device of the kernel's values."""
    return in_float64(kernel.rows.new_empty(0)).new_empty(shape)


def _columns(kernel: Kernel, pivots: Tensor) -> Tensor:
    """Returns the (pivots, n) part of the kernel's matrix."""
    n = len(kernel.rows)
    columns = _empty(kernel, len(pivots), n)
    for start in range(0, n, ROWS_AT_ONCE):
        rows = torch.arange(start, min(start + ROWS_AT_ONCE, n))
        columns[:, start : start + ROWS_AT_ONCE] = kernel.between(pivots, rows)
    return columns


def _draw(weights: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Draws up to `count` distinct indices. `torch.multinomial` stops at 2^24 weights."""
    cumulative = weights.cumsum(0)
    points = torch.rand(count, generator=generator, dtype=torch.float64) * cumulative[-1]
    return torch.searchsorted(cumulative, points).unique()
