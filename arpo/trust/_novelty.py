"""How unlike the training rows a text is."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from arpo.kernels import pairwise_distances

MOST_NOVELTY = 0.98  # above it, a row is new in kind
_SHRINKAGE = 1.0  # added to each axis's variance, in units of their mean


@dataclass(frozen=True)
class Novelty:
    """The Mahalanobis distance to the nearest class mean, ranked among the training rows.

    It holds statistics of the rows' features, and none of the rows.

    Attributes:
        centre: (width,), the mean of the features.
        whitener: (width, width), an inverse square root of the shrunk covariance within classes.
        class_means: (classes, width), whitened.
        training_distances: (rows,), sorted. Each is squared, and from a fit without that row.
    """

    centre: Tensor
    whitener: Tensor
    class_means: Tensor
    training_distances: Tensor

    @classmethod
    def fit(cls, features: Tensor, classes: Tensor) -> tuple["Novelty", Tensor]:
        """Returns the statistics, and the novelty that each row has when it is left out.

        Args:
            features: (rows, width), with no copies.
            classes: (rows,) integers.
        """
        features = features.double()
        _, classes, sizes = classes.unique(return_inverse=True, return_counts=True)
        centre = features.mean(0)
        centred = features - centre
        sums = centred.new_zeros(len(sizes), len(centre)).index_add(0, classes, centred)
        means = sums / sizes[:, None]
        residuals = centred - means[classes]
        variances, axes = torch.linalg.eigh(residuals.T @ residuals / len(features))
        # With one row to a class, nothing varies within one.
        floor = 1e-3 * centred.square().mean() + 1e-12
        shrunk = variances.clamp_min(0) + _SHRINKAGE * variances.mean().clamp_min(floor)
        whitener = axes * shrunk.rsqrt()

        means = means @ whitener
        distances = _left_out_distances(centred @ whitener, means, classes).float()
        novelty = cls(centre.float(), whitener.float(), means.float(), distances.sort().values)
        return novelty, novelty.rank(distances)

    def __call__(self, features: Tensor) -> Tensor:
        """Returns each row's novelty: the share of the training rows that are more ordinary."""
        return self.rank(self.distances(self.whiten(features)))

    @property
    def usual_novel_share(self) -> float:
        """The share of the rows like the training rows that is above `MOST_NOVELTY` by chance."""
        rows = len(self.training_distances)
        return (rows - math.floor(MOST_NOVELTY * rows)) / (rows + 1)

    def whiten(self, features: Tensor) -> Tensor:
        return (features.float() - self.centre) @ self.whitener

    def distances(self, whitened: Tensor) -> Tensor:
        """Returns each row's squared distance to the nearest class mean."""
        return pairwise_distances(whitened, self.class_means, squared=True).amin(1)

    def rank(self, distances: Tensor) -> Tensor:
        nearer_rows = torch.searchsorted(self.training_distances, distances)
        return nearer_rows.double() / len(self.training_distances)


def _left_out_distances(whitened: Tensor, means: Tensor, classes: Tensor) -> Tensor:
    """Returns each row's distance under the means and the covariance of the other rows.

    A row lies nearer to a fit that it is part of than a new row does, so without this every new row
    would seem novel. Leaving it out changes the covariance by one rank (Sherman-Morrison).
    """
    rows = torch.arange(len(whitened))
    sizes = classes.bincount()[classes].double()
    residuals = whitened - means[classes]
    growth = sizes / (sizes - 1).clamp_min(1)  # of the residual, as its class's mean moves away
    weights = growth / len(whitened)
    leverages = weights * residuals.square().sum(1)
    along_residual = (whitened * residuals).sum(1, keepdim=True) - residuals @ means.T
    distances = pairwise_distances(whitened, means, squared=True)
    distances += (weights / (1 - leverages))[:, None] * along_residual.square()
    distances[rows, classes] *= growth.square()
    if len(means) > 1:
        is_alone = sizes == 1  # without this row, its class has no mean
        distances[rows[is_alone], classes[is_alone]] = torch.inf
    return distances.amin(1)
