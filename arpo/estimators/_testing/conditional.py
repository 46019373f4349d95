"""The test of independence given continuous values.

As in KCI (Zhang et al., 2011) and RCoT (Strobl et al., 2019), the features of x and of y are
regressed on z. The statistic is the sum of K * L * M over all pairs of rows, divided by n^2. K and
L are the kernels of the residuals. M is a kernel on z, which keeps a dependence whose sign changes
with z from cancelling out.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from arpo.estimators._low_rank import Kernel, named_kernel, principal_components
from arpo.estimators._regression import fit_smoothers, standardised
from arpo.estimators._testing import nulls
from arpo.estimators._testing.features import leading_features
from arpo.kernels import bandwidth

_MOST_FEATURES = 64
_MOST_PAIRS = 16 * 16
_TOLERANCE = 1e-3
_WEIGHT_RANK = 32
_MOST_WEIGHTS = 7
_ROWS_AT_ONCE = 1024


def given_values(
    kernels: tuple[Kernel, Kernel], given: Tensor, draws: int | None, generator: torch.Generator
) -> nulls.Verdict:
    """Tests with `draws` sets of random signs, or with none against a gamma of their moments."""
    n = len(given)
    given = standardised(given)
    x, y = leading_features(kernels, _MOST_FEATURES, _MOST_PAIRS, _TOLERANCE, generator)
    smoother_x, smoother_y = fit_smoothers(given, (x, y), generator)
    weighted_x = _row_products(_weights(given, generator), smoother_x.residuals(x))
    residual_y = smoother_y.residuals(y)
    observed = float((weighted_x.T @ residual_y).double().square().sum()) / n**2

    # The regression is symmetric, so the same sum is that of `loadings` times y's own noise, which
    # is independent from row to row where the residuals are not. Each draw flips that noise's
    # signs. Flipping the products of the residuals would reject too often on few rows.
    loadings = smoother_y.residuals(weighted_x)
    noise = residual_y / smoother_y.noise_kept().sqrt()[:, None]
    parts = zip(loadings.split(_ROWS_AT_ONCE), noise.split(_ROWS_AT_ONCE), strict=True)
    terms = (_row_products(left, right) / n for left, right in parts)
    if draws is None:
        return nulls.from_moments(observed, *_moments_over_signs(terms))
    null = _with_random_signs(terms, draws, generator)
    return nulls.from_draws(torch.cat([null.new_tensor([observed]), null]))


def _weights(given: Tensor, generator: torch.Generator) -> Tensor:
    """Returns the features of M: a constant, and the smoothest functions of `given`."""
    kernel = named_kernel(given, "rbf", bandwidth(given))
    features = principal_components(kernel, _WEIGHT_RANK, 1e-2, generator).features()
    return torch.cat([features.new_ones(len(given), 1), features[:, :_MOST_WEIGHTS]], 1)


def _row_products(left: Tensor, right: Tensor) -> Tensor:
    """Returns the product of each column of `left` with each column of `right`."""
    return (left[:, :, None] * right[:, None, :]).flatten(1)


def _with_random_signs(terms: Iterator[Tensor], draws: int, generator: torch.Generator) -> Tensor:
    """Returns, for each draw, the squared length of the sum of the rows with random signs."""
    sums = torch.zeros(())
    for part in terms:
        coins = torch.randint(2, (draws, len(part)), generator=generator, dtype=torch.float32)
        sums = sums + (2 * coins - 1).to(part.device) @ part
    return sums.double().square().sum(1)


def _moments_over_signs(terms: Iterator[Tensor]) -> tuple[float, float]:
    """Returns the exact mean and variance of `_with_random_signs`."""
    scatter = torch.zeros(())
    fourth_powers = 0.0
    for part in terms:
        wide = part.double()
        scatter = scatter + wide.T @ wide
        fourth_powers += float(wide.square().sum(1).square().sum())
    return float(scatter.trace()), 2 * (float(scatter.square().sum()) - fourth_powers)
