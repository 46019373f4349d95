"""HSIC, and the penalties that are HSIC with a particular kernel."""

import math
from typing import Any

import torch
from torch import Tensor

from arpo import kernels
from arpo.errors import require, unknown
from arpo.estimators import _inputs, _within_labels
from arpo.estimators._centring import double_centred
from arpo.estimators._independence import custom
from arpo.estimators._independence.base import IndependencePenalty, independence_penalties
from arpo.estimators._independence.custom import KernelChoice
from arpo.estimators._low_rank import Kernel, named_kernel
from arpo.kernels import KERNELS, RULES, SCALED_KERNELS, profile, safe_sqrt, with_features

Bandwidth = str | float | Tensor
# The invariances of a penalty that depends only on the distances between rows.
RIGID = frozenset({"shift", "rotation", "row_order", "swap"})
_KERNEL_NAMES = (*KERNELS, custom.PRECOMPUTED)


@independence_penalties.register("hsic")
class HSIC(IndependencePenalty):
    """The Hilbert-Schmidt independence criterion (Eq. 30 to 33), on the fused kernel.

    `given` may also hold continuous (n, dz) values. Both kernels are then stripped of what kernel
    ridge regression on `given` explains, which takes n x n memory and cubic time.

    Args:
        kernel: "rbf", "laplace", "imq", "linear", "distance" or "label"; or a pair, for x and y.
            A function from (n, d) and (m, d) rows to (n, m) values is a kernel too. With
            "precomputed", pass the (n, n) matrix in place of the rows.
        bandwidth: "median", "silverman", "scott", a number or a tensor; or a pair. A rule is
            applied to each call's data, and the gradient passes through it. An `nn.Parameter` is
            learnt.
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
    takes_labels = True

    def __init__(
        self,
        kernel: KernelChoice | tuple[KernelChoice, KernelChoice] = "rbf",
        bandwidth: Bandwidth | tuple[Bandwidth, Bandwidth] = "median",
        unbiased: bool = False,
        normalize: bool = False,
        *,
        ridge: float = 1e-3,
    ) -> None:
        super().__init__()
        pair = kernel if isinstance(kernel, tuple | list) else (kernel, kernel)
        self.kernels: tuple[Any, ...] = tuple(pair)
        bandwidths = bandwidth if isinstance(bandwidth, tuple | list) else (bandwidth, bandwidth)
        require(len(self.kernels) == len(bandwidths) == 2, "Give one kernel and bandwidth, or two.")
        for name, sigma in zip(self.kernels, bandwidths, strict=True):
            if not callable(name):
                require(name in _KERNEL_NAMES, unknown("kernel", name, _KERNEL_NAMES))
            _check_bandwidth(sigma)
        require(ridge > 0, f"ridge must be positive, got {ridge}.")
        self.bandwidth_x, self.bandwidth_y = bandwidths
        self.unbiased = unbiased
        self.normalize = normalize
        self.ridge = ridge
        self._has_custom_kernel = any(map(custom.is_custom, self.kernels))

    def compute(self, x: Tensor, y: Tensor) -> Tensor:
        return self._compute_masked(x, y, None)

    def grams(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        kernel_x, kernel_y = self.kernels
        return _gram(x, kernel_x, self.bandwidth_x), _gram(y, kernel_y, self.bandwidth_y)

    def _kernels(self, x: Tensor, y: Tensor) -> tuple[Kernel, Kernel]:
        kernel_x, kernel_y = self.kernels
        return _kernel(x, kernel_x, self.bandwidth_x), _kernel(y, kernel_y, self.bandwidth_y)

    def _take(self, x: Tensor, y: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        kernel_x, kernel_y = self.kernels
        return custom.take(x, kernel_x, rows), custom.take(y, kernel_y, rows)

    def _compute_custom(self, x: Tensor, y: Tensor, mask: Tensor | None) -> Tensor:
        """Does what the fused kernel cannot. `mask` is (groups, n), for (..., 1, n, d) rows."""
        if mask is None:
            return custom.hsic(*self.grams(x, y), unbiased=self.unbiased, normalize=self.normalize)
        return torch.cat([self._compute_custom(*self._take(x, y, rows), None) for rows in mask], -1)

    def _can_be_traced(self, x: Tensor, y: Tensor) -> bool:
        return True

    def _compute_masked(self, x: Tensor, y: Tensor, mask: Tensor | None) -> Tensor:
        if self._has_custom_kernel:
            return self._compute_custom(x, y, mask)
        kernel_x, kernel_y = self.kernels
        return kernels.hsic(
            x,
            y,
            self.bandwidth_x,
            self.bandwidth_y,
            self.unbiased,
            kernel_x=kernel_x,
            kernel_y=kernel_y,
            normalize=self.normalize,
            mask=mask,
        )

    def _compute_given(self, x: Tensor, y: Tensor, given: Tensor) -> Tensor:
        if isinstance(given, Tensor) and not _inputs.is_labels(given):
            return self._compute_given_values(x, y, with_features(given))
        return super()._compute_given(x, y, given)

    def _compute_groups(self, x: Tensor, y: Tensor, members: Tensor) -> Tensor:
        # One call serves all the groups, as a batch of masks over the same rows.
        return self._compute_masked(x[..., None, :, :], y[..., None, :, :], members)

    def _compute_pool(self, x: Tensor, y: Tensor, labels: Tensor) -> Tensor:
        """Returns the squared norm of the labels' pooled cross-covariance operator.

        With both Gram matrices centred within each label, the block of K * L for two labels sums
        to the inner product of their operators. The unbiased form leaves out each label's block
        with itself, so it averages 0 under conditional independence even with 2 rows a label.
        """
        zero = _inputs.zero_like(x, y)
        gram_x, gram_y = map(kernels.in_float64, self.grams(x, y))
        centring = _within_labels.centring(labels, gram_x)
        counted = torch.ones_like(centring)
        if self.unbiased:
            counted = (labels[:, None] != labels).to(centring.device).double()
        centred_x = centring @ gram_x @ centring * counted
        centred_y = centring @ gram_y @ centring * counted
        if self.normalize:
            rounding = 8 * torch.finfo(zero.dtype).eps
            scale_x = _inverse_norm(centred_x, gram_x, rounding)
            scale = scale_x * _inverse_norm(centred_y, gram_y, rounding)
        else:
            degrees_of_freedom = centring.diagonal()  # each row's share of them
            scale = 1 / (degrees_of_freedom @ counted @ degrees_of_freedom)
        value = (centred_x * centred_y).sum((-2, -1)) * scale
        return kernels.cast_like(value, zero)

    def _compute_given_values(self, x: Tensor, y: Tensor, given: Tensor) -> Tensor:
        """Returns HSIC between the residuals of x and y, after a regression on `given`."""
        n = x.shape[-2]
        require(
            given.shape[-2] == n,
            f"given {tuple(given.shape)} needs as many rows as x {tuple(x.shape)}.",
        )
        require(not self.unbiased, "HSIC has no unbiased form for a continuous `given`.")
        to_residual = _residual_operator(given, self.ridge)
        gram_x, gram_y = self.grams(x, y)
        residual_x = to_residual @ double_centred(kernels.in_float64(gram_x)) @ to_residual
        residual_y = to_residual @ double_centred(kernels.in_float64(gram_y)) @ to_residual
        if self.normalize:
            scale = safe_sqrt(residual_x.square().sum((-2, -1)) * residual_y.square().sum((-2, -1)))
        else:
            scale = residual_x.new_tensor(n * n)
        value = (residual_x * residual_y).sum((-2, -1)) / scale.masked_fill(scale == 0, 1)
        return kernels.cast_like(value, _inputs.zero_like(x, y))


def resolve_bandwidth(x: Tensor, kernel: str, bandwidth: Bandwidth) -> Tensor | float:
    """Returns a rule's bandwidth for x, or 1 where the kernel has no use for one."""
    if kernel not in SCALED_KERNELS or _inputs.is_labels(x):
        return 1.0
    if isinstance(bandwidth, str):
        return kernels.bandwidth(x, bandwidth)
    return bandwidth


def _check_bandwidth(bandwidth: Bandwidth) -> None:
    if isinstance(bandwidth, str):
        require(bandwidth in RULES, unknown("bandwidth rule", bandwidth, RULES))
    elif not isinstance(bandwidth, Tensor):
        require(
            0 < bandwidth < math.inf, f"bandwidth must be positive and finite, got {bandwidth}."
        )


def _kernel(x: Tensor, kernel: Any, bandwidth: Bandwidth) -> Kernel:
    if custom.is_custom(kernel) and not _inputs.is_labels(x):
        return custom.as_kernel(x, kernel)
    return named_kernel(x, kernel, resolve_bandwidth(x, kernel, bandwidth))


def _gram(x: Tensor, kernel: Any, bandwidth: Bandwidth) -> Tensor:
    if _inputs.is_labels(x):
        return (x == x.mT).float()
    if custom.is_custom(kernel):
        return custom.gram(x, kernel)
    sigma = torch.as_tensor(resolve_bandwidth(x, kernel, bandwidth))
    squared = kernels.pairwise_distances(x, squared=True)
    return profile(kernel, squared, sigma.to(squared)[..., None, None])


def _inverse_norm(centred: Tensor, gram: Tensor, rounding: float) -> Tensor:
    """Returns 1 over a centred Gram matrix's norm, or 0 where it holds only rounding errors."""
    squared = centred.square().sum((-2, -1))
    is_constant = squared <= rounding**2 * gram.square().sum((-2, -1))
    return squared.masked_fill(is_constant, torch.inf).rsqrt()


def _residual_operator(given: Tensor, ridge: float) -> Tensor:
    """Returns the (n, n) matrix that takes values to their kernel ridge residuals, in float64."""
    n = given.shape[-2]
    wide = kernels.in_float64(given)
    gram = double_centred(_gram(wide, "rbf", kernels.bandwidth(given).to(wide.device)))
    shrinkage = ridge * n * torch.eye(n, dtype=torch.float64, device=wide.device)
    return torch.linalg.solve(gram + shrinkage, shrinkage.expand_as(gram))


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
        kernel: KernelChoice | tuple[KernelChoice, KernelChoice] = "linear",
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

    def _compute_masked(self, x: Tensor, y: Tensor, mask: Tensor | None) -> Tensor:
        return self._from_square(super()._compute_masked(x, y, mask))

    def _compute_pool(self, x: Tensor, y: Tensor, labels: Tensor) -> Tensor:
        return self._from_square(super()._compute_pool(x, y, labels))

    def _from_square(self, square: Tensor) -> Tensor:
        return square if self.squared else safe_sqrt(square.clamp_min(0))
