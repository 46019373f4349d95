"""Pareto fronts of (points, objectives) values, where more is better."""

import torch
from torch import Tensor

# How far a reference point lies below the values that define it, as shares of each range.
_MARGIN = 0.1
_SLIM_MARGIN = 0.02


def non_dominated(values: Tensor) -> Tensor:
    """Returns a mask of the points on the front.

    BoTorch has this too, but takes seconds to import, which a study of Sobol points can spare.
    """
    nowhere_worse = (values[:, None] >= values).all(-1)
    somewhere_better = (values[:, None] > values).any(-1)
    return ~(nowhere_worse & somewhere_better).any(0)


def ranges(values: Tensor) -> Tensor:
    """Returns the range of each objective, or 1 for one that never varies."""
    spans = values.amax(0) - values.amin(0)
    return spans.masked_fill(spans == 0, 1)


def below_worst(values: Tensor) -> Tensor:
    """Returns the worst values less a tenth of each range, so that every point has some volume."""
    return values.amin(0) - _MARGIN * ranges(values)


def below_nadir(values: Tensor) -> Tensor:
    """Returns the front's worst values less a tenth of each range, so that all of it has volume."""
    return values[non_dominated(values)].amin(0) - _MARGIN * ranges(values)


def at_median(values: Tensor) -> Tensor:
    """Returns the medians, lowered where need be so that the front's middle has some volume."""
    middle = values[non_dominated(values)].quantile(0.5, dim=0) - _SLIM_MARGIN * ranges(values)
    return torch.minimum(values.quantile(0.5, dim=0), middle)


def lowest_percentile(values: Tensor, *, start: int) -> Tensor:
    """Returns the lowest that each 5th percentile has been from `start` points on (Eq. 16)."""
    fewest = min(max(start, 1), len(values))
    counts = range(fewest, len(values) + 1)
    return torch.stack([values[:count].quantile(0.05, dim=0) for count in counts]).amin(0)


def knee(front: Tensor, scales: Tensor) -> int:
    """Returns the index of the point nearest to the ideal, with each objective over its scale."""
    return int(((front.amax(0) - front) / scales).norm(dim=-1).argmin())


def hypervolume(values: Tensor, reference: Tensor) -> float:
    """Returns the volume above `reference` that the points dominate."""
    from botorch.utils.multi_objective.box_decompositions import DominatedPartitioning

    values = values[(values > reference).all(-1)]
    if len(values) == 0:
        return 0.0
    if len(reference) == 1:
        return float(values.max() - reference)
    return float(DominatedPartitioning(reference, values).compute_hypervolume())


def greedy_cover(values: Tensor, reference: Tensor, *, first: int, count: int) -> list[int]:
    """Returns up to `count` indices: `first`, then always the one that adds most hypervolume."""
    chosen = [first]
    on_front = non_dominated(values).nonzero()[:, 0].tolist()
    remaining = [index for index in on_front if index != first]
    while remaining and len(chosen) < count:
        best = max(remaining, key=lambda index: hypervolume(values[[*chosen, index]], reference))
        chosen.append(best)
        remaining.remove(best)
    return chosen
