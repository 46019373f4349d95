"""Each row's nearest neighbours, and counts of them, in memory linear in the rows."""

import torch
from torch import Tensor

from arpo.errors import InputError, unknown
from arpo.kernels import _inputs, _tiled
from arpo.kernels._dispatch import Route, implementation, route
from arpo.kernels._spec import Neighbours

_METRICS = ("euclidean", "chebyshev")


def nearest_neighbours(
    x: Tensor, y: Tensor | None = None, *, k: int = 1, metric: str = "euclidean"
) -> Neighbours:
    """Returns the `k` rows of `y` that are nearest to each row of `x`. It has no gradient.

    Args:
        x: (..., n, d), or (n,) for one feature.
        y: (..., m, d). Left out, `x` is set against itself, and each row is among its own
            neighbours, at distance 0. Leading dimensions broadcast.
        k: From 1 to m.
        metric: "euclidean", or "chebyshev" for the largest difference in any feature.

    Returns:
        The (..., n, k) distances in rising order, and the indices of those rows in `y`. A row with
        NaN or infinity has no neighbours and is nobody's. A place left empty holds inf and -1.

    Example:
        >>> nearest_neighbours(torch.tensor([4.0]), torch.tensor([0.0, 9.0, 5.0]), k=2).indices
        tensor([[2, 0]])
    """
    x, y = _checked(x, y, metric)
    other = x if y is None else y
    if not isinstance(k, int) or not 1 <= k <= other.shape[-2]:
        raise InputError(
            f"k must be a whole number from 1 to the number of rows in {tuple(other.shape)}, "
            f"got {k!r}."
        )
    if x.numel() == 0:
        distances = x.new_empty((*x.shape[:-1], k))
        return Neighbours(distances, distances.long())
    max_norm = metric == "chebyshev"
    call_route = route(x, y)
    if call_route is Route.PLAIN:
        return _tiled.nearest(x, y, k, max_norm)
    if call_route is Route.OPERATOR:
        return Neighbours(*_nearest_operator(x, y, k, max_norm))
    return implementation(x).nearest(x, y, k, max_norm)


def count_neighbours(
    x: Tensor, y: Tensor | None = None, *, radius: Tensor | float, metric: str = "euclidean"
) -> Tensor:
    """Returns how many rows of `y` are nearer than `radius` to each row of `x`.

    Args:
        x: (..., n, d), or (n,) for one feature.
        y: As for `nearest_neighbours`. Left out, each row counts itself too.
        radius: A number, or a tensor that broadcasts to (..., n). A row at exactly this distance
            does not count.
        metric: As for `nearest_neighbours`.

    Returns:
        (..., n) integers.

    Example:
        >>> count_neighbours(torch.tensor([0.0, 1.0, 5.0]), radius=2.0)
        tensor([2, 2, 1])
    """
    x, y = _checked(x, y, metric)
    radii = _as_radii(radius, x)
    if x.numel() == 0 or (y is not None and y.numel() == 0):
        return torch.zeros_like(radii, dtype=torch.long)
    max_norm = metric == "chebyshev"
    call_route = route(x, y, radii)
    if call_route is Route.PLAIN:
        return _tiled.count_within(x, y, radii, max_norm)
    if call_route is Route.OPERATOR:
        return _count_operator(x, y, radii, max_norm)
    return implementation(x).count_within(x, y, radii, max_norm)


def _checked(x: Tensor, y: Tensor | None, metric: str) -> tuple[Tensor, Tensor | None]:
    if metric not in _METRICS:
        raise InputError(unknown("metric", metric, _METRICS))
    x, y = _inputs.as_point_sets(x, None if y is x else y)
    if x.shape[-1] == 0:
        raise InputError(f"Neighbours need a feature or more, got shape {tuple(x.shape)}.")
    return x.detach(), None if y is None else y.detach()


def _as_radii(radius: Tensor | float, x: Tensor) -> Tensor:
    """Returns a radius for each row of x."""
    if not isinstance(radius, Tensor):
        return x.new_full(x.shape[:-1], radius)
    try:
        return radius.detach().to(x).expand(x.shape[:-1])
    except RuntimeError:
        raise InputError(
            f"radius {tuple(radius.shape)} does not broadcast to the rows {tuple(x.shape[:-1])}."
        ) from None


@torch.library.custom_op("arpo::nearest", mutates_args=())
def _nearest_operator(x: Tensor, y: Tensor | None, k: int, max_norm: bool) -> tuple[Tensor, Tensor]:
    _inputs.check_point_sets(x, y)
    if k < 1:
        raise InputError(f"k must be at least 1, got {k}.")
    distances, indices = implementation(x).nearest(x, y, k, max_norm)
    return distances, indices


@_nearest_operator.register_fake
def _fake_nearest(x: Tensor, y: Tensor | None, k: int, max_norm: bool) -> tuple[Tensor, Tensor]:
    shape = (*x.shape[:-1], k)
    return x.new_empty(shape), x.new_empty(shape, dtype=torch.long)


@torch.library.custom_op("arpo::count_within", mutates_args=())
def _count_operator(x: Tensor, y: Tensor | None, radii: Tensor, max_norm: bool) -> Tensor:
    _inputs.check_point_sets(x, y, [(radii, x.shape[:-1])])
    return implementation(x).count_within(x, y, radii, max_norm)


@_count_operator.register_fake
def _fake_count(x: Tensor, y: Tensor | None, radii: Tensor, max_norm: bool) -> Tensor:
    return x.new_empty(x.shape[:-1], dtype=torch.long)
