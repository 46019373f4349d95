"""Penalties on the difference between groups.

With labels as one argument, they compare the other's rows between the labels. With two sets of
features, they compare those two sets, which may differ in their numbers of rows.
"""

import torch
from torch import Tensor

from arpo import kernels
from arpo.errors import InputError, require
from arpo.estimators import _inputs
from arpo.estimators._independence.base import IndependencePenalty, independence_penalties
from arpo.estimators._independence.custom import PRECOMPUTED, KernelChoice
from arpo.estimators._independence.hsic import HSIC, RIGID, Bandwidth
from arpo.estimators._low_rank import Kernel


class _TwoSample(IndependencePenalty):
    """A penalty whose `compute` gets pooled rows as x, and the label of each one's group as y."""

    invariances = RIGID
    takes_labels = True
    compares_samples = True

    def forward(self, x: Tensor, y: Tensor, given: Tensor | None = None) -> Tensor:
        """With two samples of n rows each, `given` (n,) holds the labels of the rows of both."""
        first, second = _inputs.as_rows(x, y)
        if _inputs.is_labels(first) or _inputs.is_labels(second):
            return super().forward(x, y, given)
        if isinstance(given, Tensor) and given.shape == first.shape[-2:-1] == second.shape[-2:-1]:
            given = torch.cat([given, given])
        if min(first.shape[-2], second.shape[-2]) < 2:
            return self._zero(first, second)
        return super().forward(x, y, given)

    def _can_be_traced(self, x: Tensor, y: Tensor) -> bool:
        return False

    def _prepare(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        first, second = _inputs.as_rows(x, y)
        if _inputs.is_labels(second):
            rows, labels = _inputs.paired_rows(x, y, fewest=0)
            return _inputs.one_hot(rows, torch.float32), labels
        if _inputs.is_labels(first):
            labels, rows = _inputs.paired_rows(x, y, fewest=0)
            return rows, labels
        if first.shape[-1] != second.shape[-1] or min(first.shape[-2], second.shape[-2]) < 2:
            raise InputError(
                f"{type(self).__name__} compares two samples of the same features, with 2 rows or "
                f"more each, or one sample between labels. Got shapes {tuple(x.shape)} and "
                f"{tuple(y.shape)}."
            )
        rows = torch.cat([first, second], -2)
        in_second = torch.arange(rows.shape[-2], device=rows.device) >= first.shape[-2]
        return rows, in_second.long()[:, None].expand(*rows.shape[:-1], 1)


@independence_penalties.register("mmd")
class MMD(_TwoSample):
    """The squared maximum mean discrepancy, with one bandwidth for the pooled rows.

    It equals 2 HSIC(rows, labels) / HSIC(labels, labels), so it runs on the fused kernel. For
    several groups of one size, that is the mean over all pairs of groups.

    Args:
        kernel: As for `HSIC`, apart from "precomputed".
        bandwidth: As for `HSIC`.
        unbiased: Leaves out each row's pairing with itself.

    Example:
        >>> x, noise = torch.randn(2, 200, 3)
        >>> bool(MMD()(x, noise + 1) > MMD()(x, noise))
        True
    """

    def __init__(
        self, kernel: KernelChoice = "rbf", bandwidth: Bandwidth = "median", unbiased: bool = False
    ) -> None:
        super().__init__()
        self.hsic = HSIC(kernel, bandwidth, unbiased)
        require(PRECOMPUTED not in self.hsic.kernels, "MMD takes no precomputed kernel. HSIC does.")
        self.unbiased = unbiased
        self._has_custom_kernel = self.hsic._has_custom_kernel

    def compute(self, x: Tensor, y: Tensor) -> Tensor:
        # One side is indicators, so that the labels' HSIC is computed in x's dtype.
        indicators = _inputs.one_hot(y, x.dtype)
        of_labels = kernels.hsic(indicators, y, unbiased=self.unbiased, kernel_x="label")
        # A single group differs from nothing, and gives 0.
        return 2 * self.hsic.compute(x, y) / of_labels.masked_fill(of_labels < 1e-12, torch.inf)

    def grams(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return self.hsic.grams(x, y)

    def _kernels(self, x: Tensor, y: Tensor) -> tuple[Kernel, Kernel]:
        return self.hsic._kernels(x, y)


@independence_penalties.register("coral")
class CORAL(_TwoSample):
    """The mean over pairs of groups of |C_a - C_b|^2 / (4 d^2), where C is a group's covariance.

    Example:
        >>> x, noise = torch.randn(2, 200, 3)
        >>> groups = torch.arange(200) % 2
        >>> bool(CORAL()(x * (1 + groups[:, None]), groups) > CORAL()(x, groups))
        True
    """

    def compute(self, x: Tensor, y: Tensor) -> Tensor:
        members = _inputs.one_hot(y, x.dtype).mT[..., None]  # (..., groups, n, 1)
        counts = members.sum(-2, keepdim=True)
        rows = x[..., None, :, :]
        means = (rows * members).sum(-2, keepdim=True) / counts.clamp_min(1)
        centred = (rows - means) * members
        covariances = (centred.mT @ centred / (counts - 1).clamp_min(1)).flatten(-2)
        usable = (counts[..., 0] >= 2).to(x.dtype)
        pairs = (usable * usable.mT).triu(1)
        gaps = (kernels.pairwise_distances(covariances, squared=True) * pairs).sum((-2, -1))
        return gaps / pairs.sum((-2, -1)).clamp_min(1) / (4 * x.shape[-1] ** 2)
