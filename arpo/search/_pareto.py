"""Pareto fronts of (points, objectives) values, where more is better."""

from torch import Tensor


def non_dominated(values: Tensor) -> Tensor:
    at_least, above = values[:, None] >= values, values[:, None] > values
    return ~(at_least.all(-1) & above.any(-1)).any(0)


def _ranges(values: Tensor) -> Tensor:
    ranges = values.amax(0) - values.amin(0)
    return ranges.masked_fill(ranges == 0, 1)


def reference_point(values: Tensor) -> Tensor:
    """The front's worst values, less a tenth of each range, so all of its points have volume."""
    return values[non_dominated(values)].amin(0) - 0.1 * _ranges(values)


def knee(values: Tensor) -> int:
    """The point nearest to the best of every objective, with each scaled by its range."""
    return int(((values.amax(0) - values) / _ranges(values)).norm(dim=-1).argmin())
