"""Penalties on the difference between groups.

With labels as one argument, they compare the other's rows between the labels. With two sets of
features, they compare those two sets, which may differ in their numbers of rows.
"""

import torch
from torch import Tensor

from arpo import kernels
from arpo.errors import InputError
from arpo.estimators import _inputs
from arpo.estimators._independence.base import IndependencePenalty, independence_penalties
from arpo.estimators._independence.hsic import HSIC, RIGID, Bandwidth


class _TwoSample(IndependencePenalty):
    invariances = RIGID

    def _prepare(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Rows of features, and a label for each."""
        a, b = _inputs.as_rows(x, y)
        if _inputs.is_labels(a) or _inputs.is_labels(b):
            a, b = _inputs.paired_rows(x, y)
            rows, labels = (a, b) if _inputs.is_labels(b) else (b, a)
            return _inputs.one_hot(rows, torch.float32), labels
        if a.shape[-1] != b.shape[-1] or min(a.shape[-2], b.shape[-2]) < 2:
            raise InputError(
                f"{type(self).__name__} compares two samples of the same features, with 2 rows or "
                f"more each, or one sample between labels. Got shapes {tuple(x.shape)} and "
                f"{tuple(y.shape)}."
            )
        rows = torch.cat([a, b], -2)
        second = torch.arange(rows.shape[-2], device=rows.device) >= a.shape[-2]
        return rows, second.long()[:, None].expand(*rows.shape[:-1], 1)


@independence_penalties.register("mmd")
class MMD(_TwoSample):
    """The squared maximum mean discrepancy, with one bandwidth for the pooled rows.

    It equals 2 HSIC(rows, labels) / HSIC(labels, labels), so it runs on the fused kernel. For
    several groups of one size, that is the mean over all pairs of groups.

    Args:
        kernel: As for `HSIC`.
        bandwidth: As for `HSIC`.
        unbiased: Leaves out each row's pairing with itself.

    Example:
        >>> x, noise = torch.randn(2, 200, 3)
        >>> bool(MMD()(x, noise + 1) > MMD()(x, noise))
        True
    """

    def __init__(
        self, kernel: str = "rbf", bandwidth: Bandwidth = "median", unbiased: bool = False
    ) -> None:
        super().__init__()
        self.hsic, self.unbiased = HSIC(kernel, bandwidth, unbiased), unbiased

    def compute(self, x: Tensor, y: Tensor) -> Tensor:
        as_wide = (y == y.unique()).to(x.dtype)
        contrast = kernels.hsic(as_wide, y, unbiased=self.unbiased, kernel_x="label")
        return 2 * self.hsic.compute(x, y) / contrast.masked_fill(contrast < 1e-12, torch.inf)

    def grams(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return self.hsic.grams(x, y)


@independence_penalties.register("coral")
class CORAL(_TwoSample):
    """|C_a - C_b|^2 / (4 d^2) for the groups' covariances, averaged over all pairs of groups.

    Example:
        >>> x, noise = torch.randn(2, 200, 3)
        >>> groups = torch.arange(200) % 2
        >>> bool(CORAL()(x * (1 + groups[:, None]), groups) > CORAL()(x, groups))
        True
    """

    def compute(self, x: Tensor, y: Tensor) -> Tensor:
        members = _inputs.one_hot(y, x.dtype).mT[..., None]  # (..., groups, n, 1)
        counts, rows = members.sum(-2, keepdim=True), x[..., None, :, :]
        centred = (rows - (rows * members).sum(-2, keepdim=True) / counts.clamp_min(1)) * members
        covariances = (centred.mT @ centred / (counts - 1).clamp_min(1)).flatten(-2)
        usable = (counts[..., 0] >= 2).to(x.dtype)
        pairs = (usable * usable.mT).triu(1)
        gaps = (kernels.pairwise_distances(covariances, squared=True) * pairs).sum((-2, -1))
        return gaps / pairs.sum((-2, -1)).clamp_min(1) / (4 * x.shape[-1] ** 2)
