"""Kernel ridge regression on continuous values, to remove what they explain."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from arpo.estimators._low_rank import Components, named_kernel, principal_components
from arpo.kernels import bandwidth, in_float64

_RANK = 256
_TOLERANCE = 1e-9
# Bandwidths as multiples of the median rule's. They are tried until the fit stops improving.
_WIDTHS = (2.0, 0.8, 0.3, 0.1, 0.03)
_CLEAR_GAIN = 0.99
# Ridges as shares of the kernel's largest eigenvalue.
_RIDGES = torch.logspace(2, -9, 34, dtype=torch.float64)
# The best ridge for prediction leaves a bias that both residuals share, which would pass for
# dependence. A smaller one trades it for noise, which a test's null distribution allows for.
_UNDERSMOOTHING = 0.1


class Smoother(NamedTuple):
    """A fitted regression: its fit is the mean, plus U diag(shrinkage) U' times the target."""

    vectors: Tensor  # U, (n, rank)
    shrinkage: Tensor  # (rank,)

    def residuals(self, target: Tensor) -> Tensor:
        """Returns the (n, d) target less its fit."""
        centred = target - target.mean(0)
        weights = self.shrinkage[:, None] * (self.vectors.T @ centred)
        return centred.addmm_(self.vectors, weights, alpha=-1)

    def noise_kept(self) -> Tensor:
        """Returns the share of each row's noise variance that is left in its residual."""
        removed = self.vectors.square() @ (self.shrinkage * (2 - self.shrinkage))
        return (1 - 1 / len(self.vectors) - removed).clamp_min(1e-4)


class _Fit(NamedTuple):
    error: float
    smoother: Smoother


def standardised(values: Tensor) -> Tensor:
    """Returns float32 columns of mean 0 and variance 1. A constant column becomes 0."""
    wide = in_float64(values)
    shifted = wide - wide[0]
    centred = shifted - shifted.mean(0)
    return (centred / centred.std(0).clamp_min(1e-300)).float()


def fit_smoothers(
    given: Tensor, targets: Sequence[Tensor], generator: torch.Generator
) -> list[Smoother]:
    """Returns a regression of each (n, d) float32 target on the `standardised` values `given`.

    Each gets the RBF kernel and the ridge that do best in generalised cross-validation.
    """
    centred = [target - target.mean(0) for target in targets]
    best: dict[int, _Fit] = {}

    def errors_at(inputs: Tensor, sigma: float) -> Tensor:
        """Tries one kernel, and keeps it for each target that it suits best so far."""
        kernel = named_kernel(inputs, "rbf", sigma)
        components = principal_components(kernel, _RANK, _TOLERANCE, generator)
        fits = [_fit(components, target) for target in centred]
        for index, fit in enumerate(fits):
            if index not in best or fit.error < best[index].error:
                best[index] = fit
        return torch.tensor([fit.error for fit in fits], dtype=torch.float64)

    for inputs in _metrics(given, centred):
        median = float(bandwidth(inputs))
        previous = errors_at(inputs, _WIDTHS[0] * median)
        for width in _WIDTHS[1:]:
            errors = errors_at(inputs, width * median)
            if (errors >= _CLEAR_GAIN * previous).all():
                break
            previous = errors
    return [best[index].smoother for index in range(len(targets))]


def _metrics(given: Tensor, targets: Sequence[Tensor]) -> Iterator[Tensor]:
    """Yields the values, and then the same stretched along the directions that matter.

    A direction matters as far as a target has a slope or a curvature along it. Among several
    columns, a kernel that weighs all directions alike needs far more rows.
    """
    yield given
    n, width = given.shape
    if width == 1:
        return
    variances, axes = torch.linalg.eigh(in_float64(given.T @ given) / n)
    kept = variances > 1e-5 * variances[-1]
    white = given @ (axes[:, kept] / variances[kept].sqrt()).float()
    relevance = white.new_zeros(white.shape[1], white.shape[1])
    for target in targets:
        scaled = target / target.norm().clamp_min(1e-30)
        slopes = white.T @ scaled
        relevance += slopes @ slopes.T
        for column in (scaled - white @ slopes / n).T:
            curvature = white.T @ (white * column[:, None])
            relevance += curvature @ curvature / 2
    if relevance.any():
        yield white @ (relevance / relevance.trace())


def _fit(components: Components, target: Tensor) -> _Fit:
    """Chooses the ridge for one kernel and one centred target."""
    vectors, values = components
    n = len(target)
    projection = vectors.T @ target
    inside = in_float64(projection).square().sum(1)
    outside = float((target - vectors @ projection).norm()) ** 2
    ridges = _RIDGES.to(values.device)[:, None] * values[:1]
    shrinkage = values / (values + ridges)
    free_rows = n - 1 - shrinkage.sum(1)
    errors = (outside + (1 - shrinkage).square() @ inside) / free_rows.square()
    # Near interpolation, cross-validation is erratic and no residual is left to test.
    errors[1:].masked_fill_(free_rows[1:] < n / 2, math.inf)
    chosen = int(errors.argmin())
    rougher = values / (values + _UNDERSMOOTHING * ridges[chosen])
    return _Fit(float(errors[chosen]), Smoother(vectors, rougher.float()))
