"""The shapes that every estimator and penalty takes, and label groups."""

from collections.abc import Callable

import torch
from torch import Tensor

from arpo.errors import InputError, ReliabilityWarning, notify
from arpo.kernels import (
    Route,
    align,
    are_plain,
    check_tensor,
    compute_dtype,
    route,
    with_features,
)

# Fewer rows than this in a label's group say nothing about dependence within it.
SMALLEST_GROUP = 4
_FEWEST_TO_JUDGE = 16


def is_labels(x: Tensor) -> bool:
    return not x.is_floating_point()


def as_rows(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Both as (..., rows, features), in one floating dtype. Labels stay whole, in one column."""
    if are_plain(x, y):
        return x, y
    check_tensor("x", x)
    check_tensor("y", y)
    dtype = compute_dtype(x, y)
    x, y = with_features(x, y), with_features(y, x)
    for name, rows in (("x", x), ("y", y)):
        if is_labels(rows) and rows.shape[-1] != 1:
            raise InputError(
                f"{name} holds integers, which are labels, one for each row. Got shape "
                f"{tuple(rows.shape)}; call .float() on it if these are features."
            )
    return align(*(rows.long() if is_labels(rows) else rows.to(dtype) for rows in (x, y)))


def paired_rows(x: Tensor, y: Tensor, fewest: int = 2) -> tuple[Tensor, Tensor]:
    """`as_rows`, for variables observed together."""
    a, b = as_rows(x, y)
    if a.shape[-2] != b.shape[-2] or a.shape[-2] < fewest:
        raise InputError(
            f"x and y need equally many rows, at least {fewest}. "
            f"Got shapes {tuple(x.shape)} and {tuple(y.shape)}."
        )
    return a, b


def notify_of_distinct_labels(x: Tensor, y: Tensor) -> None:
    """Counts and ages are integers too. A training step, with its small batches, is not checked."""
    if x.requires_grad or y.requires_grad or route(x, y) is not Route.DIRECT:
        return
    for name, rows in (("x", x), ("y", y)):
        n = rows.shape[-2]
        if is_labels(rows) and n >= _FEWEST_TO_JUDGE and rows.numel():
            distinct = len(rows.reshape(-1, n)[0].unique())
            if distinct >= 0.9 * n:
                notify(
                    f"{name} holds integers, which are labels, and few or none of them repeat "
                    f"({distinct} in {n} rows), so the result says nothing. If they are "
                    f"quantities, pass {name}.float().",
                    ReliabilityWarning,
                )


def one_hot(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Features as they are, and labels as one column for each label that occurs."""
    return (x == x.unique()).to(dtype) if is_labels(x) else x


def check_given(given: Tensor, rows: int) -> None:
    if not isinstance(given, Tensor) or not is_labels(given) or given.shape != (rows,):
        got = f"{given.dtype} {tuple(given.shape)}" if isinstance(given, Tensor) else type(given)
        raise InputError(f"given must hold one integer label for each of {rows} rows, got {got}.")


def groups(given: Tensor, fewest: int = SMALLEST_GROUP) -> Tensor:
    """(groups, n): which rows have each label, for the labels that have enough rows."""
    members = given.unique()[:, None] == given
    return members[members.sum(-1) >= fewest]


def mean_over_groups(
    statistic: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor, given: Tensor
) -> Tensor:
    """The statistic within each label, weighted by the label's share of the rows."""
    members = groups(given)
    total = zero_like(x, y)
    for kept in members:
        total = total + statistic(x[..., kept, :], y[..., kept, :]) * kept.sum() / members.sum()
    return total


def zero_like(x: Tensor, y: Tensor) -> Tensor:
    """A 0 for each batch item that still has a graph, so that `backward` works on it."""
    return (x.sum((-2, -1)) + y.sum((-2, -1))) * 0.0
