"""Tests whether new rows come from the distribution of the training rows."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from arpo.kernels import hsic
from arpo.trust._novelty import Novelty

FEWEST_ROWS = 20  # the test of the mean takes its variance from the new rows
_TAIL = 0.05


class Drift(NamedTuple):
    """The result of `drift_test`.

    Attributes:
        pvalue: Of the hypothesis that nothing has changed.
        effect_size: The distance between the two means, as a share of a typical training row's
            distance from its class's mean. Noise is taken off, so it is near 0 with no drift.
    """

    pvalue: float
    effect_size: float


def drift_test(novelty: Novelty, whitened: Tensor) -> Drift:
    """Joins two tests by Bonferroni's rule.

    That of the mean finds a small change in many rows, and that of the tail a few foreign rows.

    Args:
        whitened: (rows, width), a random sample of the new rows.
    """
    training_distances = novelty.training_distances
    mean_pvalue, squared_shift = _mean_test(whitened.double(), len(training_distances))
    tail_pvalue = _tail_test(training_distances, novelty.distances(whitened))
    typical_distance = max(float(training_distances.median()), 1e-12)
    return Drift(
        pvalue=min(1.0, 2 * min(mean_pvalue, tail_pvalue)),
        effect_size=math.sqrt(max(0.0, squared_shift) / typical_distance),
    )


def _mean_test(whitened: Tensor, training_rows: int) -> tuple[float, float]:
    """Returns the p-value and the unbiased value of the squared MMD under a linear kernel.

    The training rows' mean is 0. With no drift, the statistic is a weighted sum of chi-squares, and
    its mean and variance are matched to those of one (Satterthwaite).
    """
    from scipy.stats import chi2

    statistic = float(whitened.mean(0).square().sum())
    noise = 1 / training_rows + 1 / len(whitened)
    trace = float(whitened.var(0).sum())
    # For the rows' covariance C, this is an unbiased estimate of tr(C^2).
    trace_of_square = hsic(whitened, whitened, unbiased=True, kernel_x="linear", kernel_y="linear")
    # It is at least that of a round covariance, and above 0 where all the rows are one text.
    trace = max(trace, 1e-9)
    scale = max(float(trace_of_square) / trace, trace / whitened.shape[1])
    pvalue = chi2.sf(statistic / (noise * scale), trace / scale)
    return float(pvalue), statistic - noise * trace


def _tail_test(training_distances: Tensor, distances: Tensor) -> float:
    """Fisher's exact test of whether too many of the farthest rows of both kinds are new ones."""
    from scipy.stats import hypergeom

    pooled = torch.cat([training_distances, distances])
    is_far = pooled >= pooled.topk(math.ceil(_TAIL * len(pooled))).values[-1]
    far_new_rows = int(is_far[len(training_distances) :].sum())
    return float(hypergeom.sf(far_new_rows - 1, len(pooled), len(distances), int(is_far.sum())))
