"""Checks the input of estimators and penalties, and groups its rows by label."""

import torch
from torch import Tensor

from arpo.errors import InputError, ReliabilityWarning, notify
from arpo.estimators._transforms import outside_transforms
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
# Among fewer rows than this, labels that never repeat may be chance.
_FEWEST_TO_JUDGE = 16
# Larger integers, such as ids, round to each other in float32.
_EXACT_IN_FLOAT32 = 2**24


def is_labels(x: Tensor) -> bool:
    return not x.is_floating_point()


def as_rows(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Returns both as (..., rows, features) in one floating dtype. Labels stay integers."""
    if are_plain(x, y):
        return x, y
    check_tensor("x", x)
    check_tensor("y", y)
    dtype = compute_dtype(x, y)
    x_rows = _as_features_or_labels("x", with_features(x, y), dtype)
    y_rows = _as_features_or_labels("y", with_features(y, x), dtype)
    return align(x_rows, y_rows)


def _as_features_or_labels(name: str, rows: Tensor, dtype: torch.dtype) -> Tensor:
    if not is_labels(rows):
        return rows.to(dtype)
    if rows.shape[-1] != 1:
        raise InputError(
            f"{name} holds integers, which are labels, one for each row. Got shape "
            f"{tuple(rows.shape)}; call .float() on it if these are features."
        )
    return rows.long()


def paired_rows(x: Tensor, y: Tensor, fewest: int = 2) -> tuple[Tensor, Tensor]:
    """Returns `as_rows(x, y)`, having checked that each row of x has its row of y."""
    x_rows, y_rows = as_rows(x, y)
    if x_rows.shape[-2] != y_rows.shape[-2] or x_rows.shape[-2] < fewest:
        raise InputError(
            f"x and y need equally many rows, at least {fewest}. "
            f"Got shapes {tuple(x.shape)} and {tuple(y.shape)}."
        )
    return x_rows, y_rows


def notify_of_distinct_labels(x: Tensor, y: Tensor) -> None:
    """Warns if integers hardly repeat, as they are then probably counts or ages and not labels.

    A training step is not checked, since its batches are small.
    """
    if x.requires_grad or y.requires_grad or route(x, y) is not Route.DIRECT:
        return
    for name, rows in (("x", x), ("y", y)):
        n = rows.shape[-2]
        if is_labels(rows) and n >= _FEWEST_TO_JUDGE and rows.numel():
            distinct = len(rows.reshape(-1, n)[0].unique())
            if distinct >= 0.9 * n:
                cast = "float" if rows.abs().max() <= _EXACT_IN_FLOAT32 else "double"
                notify(
                    f"{name} holds integers, which are labels, and few or none of them repeat "
                    f"({distinct} in {n} rows), so the result says nothing. If they are "
                    f"quantities, pass {name}.{cast}().",
                    ReliabilityWarning,
                )


def one_hot(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Returns labels as one indicator column for each label that occurs, and features unchanged."""
    return (x == distinct_labels(x)).to(dtype) if is_labels(x) else x


def distinct_labels(labels: Tensor) -> Tensor:
    """Returns the labels that occur, sorted. Under `vmap` they are those of the whole batch."""
    return outside_transforms(torch.unique, labels)


def label_counts(given: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the labels that occur, sorted, and the number of rows of each."""
    return outside_transforms(
        lambda labels: labels.unique(return_counts=True),
        given,
        vmap_error="vmap cannot map over `given`. Pass one `given` for all items, by in_dims=None.",
    )


def in_groups_of(given: Tensor, fewest: int) -> Tensor:
    """Returns an (n,) mask of the rows whose label has at least `fewest` rows."""
    given = given.long().contiguous()
    labels, counts = label_counts(given)
    return counts[torch.searchsorted(labels, given)] >= fewest


def check_given(given: Tensor, rows: int) -> None:
    """Raises `InputError` unless `given` holds one label for each row."""
    if isinstance(given, Tensor) and is_labels(given) and given.shape == (rows,):
        return
    got = f"{given.dtype} {tuple(given.shape)}" if isinstance(given, Tensor) else type(given)
    raise InputError(f"given must hold one integer label for each of {rows} rows, got {got}.")


def zero_like(x: Tensor, y: Tensor) -> Tensor:
    """Returns a 0 for each batch item. It has a graph, so that `backward` works on it."""
    return (x.sum((-2, -1)) + y.sum((-2, -1))) * 0.0
