"""A test's statistic from a few features for each row, in linear time and memory."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from arpo.estimators._low_rank import ROWS_AT_ONCE, Kernel, principal_components
from arpo.estimators._testing.nulls import Moments

_MOST_FEATURES = 256
# A draw takes one multiplication for each row and each pair of features.
_MOST_PAIRS = 64 * 64
_TOLERANCE = 1e-4
_VALUES_AT_ONCE = 2**22


class FeaturePair(NamedTuple):
    """A `Pair` that holds centred features A and B, with HKH = AA' and HLH = BB'.

    The statistic is then the sum of the squares of A'B.
    """

    narrow: Tensor
    wide: Tensor

    def observed(self) -> float:
        return float(self._statistics(self.narrow[:, None]))

    def moments(self) -> tuple[Moments, Moments]:
        return _moments(self.narrow), _moments(self.wide)

    def permuted(self, draws: int, generator: torch.Generator) -> Tensor:
        n = len(self.narrow)
        statistics = self._starting_with_observed(draws)
        for part in statistics[1:].split(self._draws_at_once()):
            orders = torch.stack([torch.randperm(n, generator=generator) for _ in part], 1)
            shuffled = self.narrow.index_select(0, orders.flatten().to(self.narrow.device))
            part.copy_(self._statistics(shuffled.unflatten(0, orders.shape)))
        return statistics

    def signed(self, signs: Tensor) -> Tensor:
        n = len(self.narrow)
        statistics = self._starting_with_observed(len(signs))
        step = self._draws_at_once()
        for part, part_signs in zip(statistics[1:].split(step), signs.split(step), strict=True):
            weights = part_signs.T.contiguous().to(self.narrow)
            part.copy_(self._statistics(self.narrow[:, None] * weights[..., None]))
        diagonal_x = _diagonal(self.narrow)
        diagonal_y = _diagonal(self.wide)
        off_diagonal = statistics - diagonal_x @ diagonal_y
        # Centring gives the data's own statistic this mean under independence.
        off_diagonal[0] -= diagonal_x.sum() * diagonal_y.sum() / (n * (n - 1))
        return off_diagonal

    def _starting_with_observed(self, draws: int) -> Tensor:
        """Returns room for all the statistics.

        Kept as a list of small tensors, they would pin the large blocks freed between them, and
        the process would grow by gigabytes.
        """
        return self.narrow.new_full((draws + 1,), self.observed(), dtype=torch.float64)

    def _draws_at_once(self) -> int:
        return max(1, _VALUES_AT_ONCE // (self.narrow.numel() + 4 * len(self.narrow)))

    def _statistics(self, versions: Tensor) -> Tensor:
        """Returns the statistic for each of (n, draws, features) versions of the narrow side."""
        products = (versions.flatten(1).T @ self.wide).double()
        return products.square().sum(1).view(versions.shape[1:]).sum(1)


def feature_pair(
    kernels: tuple[Kernel, Kernel], rank: int | None, generator: torch.Generator
) -> FeaturePair:
    """Returns both kernels' features. Neither looks at the other's rows, so shuffles stay exact."""
    if rank is None:
        return leading_features(kernels, _MOST_FEATURES, _MOST_PAIRS, _TOLERANCE, generator)
    return leading_features(kernels, rank, rank * rank, _TOLERANCE, generator)


def leading_features(
    kernels: tuple[Kernel, Kernel],
    rank: int,
    most_pairs: int,
    tolerance: float,
    generator: torch.Generator,
) -> FeaturePair:
    """Returns up to `rank` features of each kernel, and at most `most_pairs` pairs of them."""
    sides = [
        principal_components(kernel, rank, tolerance, generator).features() for kernel in kernels
    ]
    narrow, wide = sorted(sides, key=lambda features: features.shape[1])
    narrow = narrow[:, : math.isqrt(most_pairs)]
    wide = wide[:, : most_pairs // max(1, narrow.shape[1])]
    return FeaturePair(narrow.contiguous(), wide.contiguous())


def _diagonal(features: Tensor) -> Tensor:
    return torch.linalg.vector_norm(features, dim=1).double().square()


def _moments(features: Tensor) -> Moments:
    diagonal = _diagonal(features)
    scatter = diagonal.new_zeros(features.shape[1], features.shape[1])
    for part in features.split(ROWS_AT_ONCE):
        scatter.addmm_(part.T.double(), part.double())
    return Moments(
        trace=float(diagonal.sum()),
        squares=float(scatter.square().sum()),
        diagonal_squares=float(diagonal.square().sum()),
    )
