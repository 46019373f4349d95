"""The labels' names as a prior on the classes' means."""

import torch
from torch import Tensor

_MOST_ROWS_WORTH = 256.0


def toward_names(
    means: Tensor, names: Tensor, sizes: Tensor, within: Tensor
) -> tuple[Tensor, float]:
    """Empirical Bayes: the posterior class means, and how many rows each name is worth.

    The prior is mean = centre + slope * name + noise. The slope and the noise are estimated from
    the means, so names that say nothing get a slope of 0.

    Args:
        means: (classes, width).
        names: (classes, width), embedded as the rows were.
        sizes: (classes,), the effective number of rows of each. A class with none is left alone.
        within: The variance within the classes, summed over the features.
    """
    seen = sizes > 0
    if int(seen.sum()) < 2 or not within > 0:
        return means, 0.0
    centre = means[seen].mean(0)
    names = names - names[seen].mean(0)
    slope = ((means - centre) * names)[seen].sum() / names[seen].square().sum().clamp_min(1e-30)
    if not slope > 0:
        return means, 0.0
    expected = centre + slope * names
    spread = (means - expected)[seen].square().sum() / (seen.sum() - 1)
    noise = spread - within * (1 / sizes[seen]).mean()
    worth = within / noise.clamp_min(within / _MOST_ROWS_WORTH)
    pull = torch.where(seen, worth / (sizes + worth), 0.0)
    return means.lerp(expected, pull[:, None]), float(worth)
