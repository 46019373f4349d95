"""HSIC, and the penalties that are HSIC with a particular kernel."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from arpo import kernels
from arpo.errors import require, unknown
from arpo.estimators import _inputs
from arpo.estimators._independence.base import IndependencePenalty, independence_penalties
from arpo.estimators._independence.nulls import double_centred
from arpo.kernels import KERNELS, RULES, SCALED_KERNELS, profile, safe_sqrt, with_features

Bandwidth = str | float | Tensor
RIGID = frozenset({"shift", "rotation", "row_order", "swap"})


@independence_penalties.register("hsic")
class HSIC(IndependencePenalty):
    """The Hilbert-Schmidt independence criterion (Eq. 30 to 33), on the fused kernel.

    `given` may also hold continuous (n, dz) values. Both kernels are then stripped of what kernel
    ridge regression on `given` explains, which takes n x n memory and cubic time.

    Args:
        kernel: "rbf", "laplace", "imq", "linear", "distance" or "label"; or a pair, for x and y.
        bandwidth: "median", "silverman", "scott", a number or a tensor; or a pair. A rule is
            applied to each call's data, with no gradient. An `nn.Parameter` is learnt.
        unbiased: The U-statistic, which averages 0 under independence and can be negative.
        normalize: Divides by sqrt(HSIC(x, x) HSIC(y, y)). For training, combine it with
            `unbiased`: the biased form is near 1 for few rows in many dimensions.
        ridge: The regression's regulariser for each row, where `given` is continuous.

    Example:
        >>> x, noise = torch.randn(2, 200, 3)
        >>> penalty = HSIC(unbiased=True, normalize=True)
        >>> penalty(x, x.abs() + 0.1 * noise).shape
        torch.Size([])
        >>> penalty.test(x, x.abs() + 0.1 * noise, seed=0).pvalue < 0.01
        True
    """

    invariances = RIGID

    def __init__(
        self,
        kernel: str | tuple[str, str] = "rbf",
        bandwidth: Bandwidth | tuple[Bandwidth, Bandwidth] = "median",
        unbiased: bool = False,
        normalize: bool = False,
        *,
        ridge: float = 1e-3,
    ) -> None:
        super().__init__()
        self.kernels = tuple(kernel) if isinstance(kernel, tuple | list) else (kernel, kernel)
        bandwidths = bandwidth if isinstance(bandwidth, tuple | list) else (bandwidth, bandwidth)
        require(len(self.kernels) == len(bandwidths) == 2, "Give one kernel and bandwidth, or two.")
        for name, width in zip(self.kernels, bandwidths, strict=True):
            require(name in KERNELS, unknown("kernel", name, KERNELS))
            if isinstance(width, str):
                require(width in RULES, unknown("bandwidth rule", width, RULES))
            elif not isinstance(width, Tensor):
                require(
                    0 < width < math.inf, f"bandwidth must be positive and finite, got {width}."
                )
        require(ridge > 0, f"ridge must be positive, got {ridge}.")
        self.bandwidth_x, self.bandwidth_y = bandwidths
        self.unbiased, self.normalize, self.ridge = unbiased, normalize, ridge

    def compute(self, x: Tensor, y: Tensor) -> Tensor:
        return self._masked(x, y, None)

    def grams(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        sigma_x, sigma_y = self._sigmas(x, y, None)
        return _gram(x, self.kernels[0], sigma_x), _gram(y, self.kernels[1], sigma_y)

    def _sigmas(self, x: Tensor, y: Tensor, mask: Tensor | None) -> list[Tensor | float]:
        sigmas: list[Tensor | float] = []
        for rows, kernel, width in zip(
            (x, y), self.kernels, (self.bandwidth_x, self.bandwidth_y), strict=True
        ):
            if kernel not in SCALED_KERNELS or _inputs.is_labels(rows):
                sigmas.append(1.0)
            else:
                sigmas.append(
                    kernels.bandwidth(rows, width, mask=mask) if isinstance(width, str) else width
                )
        return sigmas

    def _masked(self, x: Tensor, y: Tensor, mask: Tensor | None) -> Tensor:
        return self._evaluate(x, y, (self.bandwidth_x, self.bandwidth_y), mask)

    def _evaluate(
        self, x: Tensor, y: Tensor, sigmas: Sequence[Bandwidth], mask: Tensor | None
    ) -> Tensor:
        return kernels.hsic(
            x, y, sigmas[0], sigmas[1], self.unbiased,
            kernel_x=self.kernels[0], kernel_y=self.kernels[1], normalize=self.normalize, mask=mask,
        )  # fmt: skip

    def _compute_given(self, x: Tensor, y: Tensor, given: Tensor) -> Tensor:
        if isinstance(given, Tensor) and not _inputs.is_labels(given):
            return self._given_values(x, y, with_features(given))
        _inputs.check_given(given, x.shape[-2])
        members = _inputs.groups(given)
        if len(members) == 0:
            return _inputs.zero_like(x, y)
        within = self._masked(x[..., None, :, :], y[..., None, :, :], members)
        return (within * members.sum(-1)).sum(-1) / members.sum()

    def _given_values(self, x: Tensor, y: Tensor, given: Tensor) -> Tensor:
        n = x.shape[-2]
        require(
            given.shape[-2] == n,
            f"given {tuple(given.shape)} needs as many rows as x {tuple(x.shape)}.",
        )
        require(not self.unbiased, "HSIC has no unbiased form for a continuous `given`.")
        wide = kernels.in_float64(given)
        explained = double_centred(_gram(wide, "rbf", kernels.bandwidth(given).to(wide.device)))
        shrinkage = self.ridge * n * torch.eye(n, dtype=torch.float64, device=wide.device)
        residual = torch.linalg.solve(explained + shrinkage, shrinkage.expand_as(explained))
        grams = map(kernels.in_float64, self.grams(x, y))
        a, b = (residual @ double_centred(gram) @ residual for gram in grams)
        scale = (
            safe_sqrt(a.square().sum((-2, -1)) * b.square().sum((-2, -1)))
            if self.normalize
            else a.new_tensor(n * n)
        )
        value = (a * b).sum((-2, -1)) / scale.masked_fill(scale == 0, 1)
        return kernels.cast_like(value, _inputs.zero_like(x, y))


def _gram(x: Tensor, kernel: str, sigma: Tensor | float) -> Tensor:
    if _inputs.is_labels(x):
        return (x == x.mT).float()
    squared = kernels.pairwise_distances(x, squared=True)
    return profile(kernel, squared, torch.as_tensor(sigma).to(squared)[..., None, None])


@independence_penalties.register("cka")
class CKA(HSIC):
    """Centred kernel alignment: normalised HSIC, by default with the linear kernel.

    Args:
        kernel: As for `HSIC`.
        bandwidth: As for `HSIC`.
        unbiased: As for `HSIC`.

    Example:
        >>> x = torch.randn(50, 3)
        >>> round(float(CKA()(x, 2 * x)), 3)
        1.0
    """

    invariances = RIGID | {"scale"}

    def __init__(
        self,
        kernel: str | tuple[str, str] = "linear",
        bandwidth: Bandwidth | tuple[Bandwidth, Bandwidth] = "median",
        unbiased: bool = False,
    ) -> None:
        super().__init__(kernel, bandwidth, unbiased, normalize=True)


@independence_penalties.register("dcor")
class DistanceCorrelation(HSIC):
    """Székely's distance correlation. It has no bandwidth to choose.

    Args:
        unbiased: Removes the bias of the squared correlation, which can then be negative.
        squared: Returns the square. Prefer it for training: the root is steep near 0, and
            reads 0 for a negative square.

    Example:
        >>> x, noise = torch.randn(2, 200, 3)
        >>> penalty = DistanceCorrelation()
        >>> bool(penalty(x, x + 0.1 * noise) > penalty(x, noise))
        True
    """

    invariances = RIGID | {"scale"}

    def __init__(self, *, unbiased: bool = False, squared: bool = False) -> None:
        super().__init__("distance", unbiased=unbiased, normalize=True)
        self.squared = squared

    def _masked(self, x: Tensor, y: Tensor, mask: Tensor | None) -> Tensor:
        square = super()._masked(x, y, mask)
        return square if self.squared else safe_sqrt(square.clamp_min(0))
