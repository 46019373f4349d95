"""Brings tensors, arrays and data frames to standardised columns, or to label codes."""

import contextlib
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from arpo.errors import InputError
from arpo.estimators._mi.counts import joint_codes

# Numbers are labels where they have few distinct values, and each comes often enough to count.
_MOST_CLASSES, _ROWS_PER_CLASS = 100, 10
_FEW_VALUES = 10
# A column this close to its normal scores is only rescaled, which adds no rank noise.
_ALREADY_NORMAL = 0.999


class Variable(NamedTuple):
    rows: Tensor  # (n, width) features, or (n, 1) label codes
    width: int  # or the number of classes
    codes: Tensor | None  # (n,): which distinct row each is, if the variable is discrete
    has_ties: bool  # whether any of its columns is discrete


def prepare(
    name: str, data: Any, *, width: int | None = None, rows_per_class: int = _ROWS_PER_CLASS
) -> Variable:
    """Goes by the values, never their dtype. `width` is what a built estimator expects."""
    columns = [_as_column(name, column) for column in _split(name, data)]
    n = len(columns[0][0])
    counts = [len(values.unique()) for values, _ in columns]
    has_ties, codes, classes = 2 * min(counts) <= n, None, n
    if 2 * max(counts) <= n:
        codes = joint_codes(*(values for values, _ in columns))
        classes = len(codes.unique())
    labels = classes <= min(_MOST_CLASSES, n / rows_per_class) or [own for _, own in columns] == [
        True
    ]
    if width is not None:
        labels = len(columns) == 1 and (width > 1 or columns[0][1])
    if labels:
        codes = joint_codes(*(values for values, _ in columns))
        return Variable(codes[:, None], len(codes.unique()), codes, has_ties)
    for index, (count, (_, categorical)) in enumerate(zip(counts, columns, strict=True)):
        # Each name becomes a feature, so ids would cost the square of the rows and drown the rest.
        if categorical and 2 * count > n:
            raise InputError(
                f"Column {index} of {name} has {count} distinct names in {n} rows, as ids do. "
                "Drop it first."
            )
    parts = [
        (values[:, None] == values.unique()).float()
        if categorical
        else _standardised(values)[:, None]
        for values, categorical in columns
    ]
    features = torch.cat(parts, -1)
    return Variable(features, features.shape[-1], codes if 2 * classes <= n else None, has_ties)


def as_quantity(rows: Tensor) -> Tensor:
    """Labels of more than a few values as normal scores, in the order of their codes."""
    if rows.is_floating_point() or rows.max() < _FEW_VALUES:
        return rows
    return _standardised(rows[:, 0])[:, None]


def without_ties(rows: Tensor, generator: torch.Generator) -> Tensor:
    """Puts equal values in a random order, which leaves MI as it is.

    Nearest neighbours misjudge a fine grid. Columns of a few values do them no harm, and stay.
    """
    if not rows.is_floating_point():
        return rows
    rows = rows.clone()
    for column in rows.T:
        if _FEW_VALUES < len(column.unique()) < len(column):
            order = torch.randperm(len(column), generator=generator)
            ranks = torch.empty(len(column), dtype=torch.float64)
            ranks[order[column[order].argsort(stable=True)]] = torch.arange(len(column)).double()
            # Off the grid of the ranks, on which distances would tie in turn.
            ranks += torch.rand(len(column), generator=generator).clamp(0.01, 0.99)
            column.copy_(torch.special.ndtri(ranks / len(column)))
    return rows


def _split(name: str, data: Any) -> list[Any]:
    if hasattr(data, "columns"):
        columns = (
            [data.iloc[:, i] for i in range(data.shape[1])] if hasattr(data, "iloc") else list(data)
        )
    else:
        if not hasattr(data, "ndim"):
            import numpy as np

            data = np.asarray(data, dtype=object)  # or one name would turn every number into text
        columns = [data] if data.ndim == 1 else list(data.T) if data.ndim == 2 else []
    if not columns:
        raise InputError(
            f"{name} must be (rows,) or (rows, features), got shape {tuple(data.shape)}."
        )
    return columns


def _as_column(name: str, column: Any) -> tuple[Tensor, bool]:
    """Its values, and whether they are codes for names."""
    if isinstance(column, Tensor):
        values, categorical = column.detach().cpu(), False
    else:
        array, categorical = _as_array(name, column)
        values = torch.from_numpy(array.astype("float64" if array.dtype.kind == "f" else "int64"))
    if not values.isfinite().all():
        raise InputError(f"{name} holds NaN or infinity. Drop or fill those rows first.")
    return values if values.is_floating_point() else values.long(), categorical


def _as_array(name: str, column: Any) -> tuple[Any, bool]:
    import numpy as np

    array = np.asarray(column)
    if array.dtype.kind == "c" or (array.dtype == object and any(map(np.ndim, array))):
        raise InputError(f"Each cell of {name} must be one real number, or one name.")
    if np.ma.is_masked(column) or (array.dtype.kind in "OmM" and any(map(_is_missing, array))):
        raise InputError(f"{name} has missing values. Drop or fill those rows first.")
    if array.dtype == object and all(isinstance(own, Real | Decimal | np.bool_) for own in array):
        whole = all(isinstance(own, Integral) and abs(int(own)) < 2**63 for own in array)
        array = array.astype(np.int64 if whole else np.float64)
    if array.dtype.kind in "mM":
        array = array.astype(np.int64)
    if array.dtype.kind in "fiub" and str(getattr(column, "dtype", "")) != "category":
        return array, False
    names, codes = np.unique(array.astype(str), return_inverse=True)
    if 2 * len(names) > len(array):  # too many to be labels, so perhaps numbers stored as text
        with contextlib.suppress(ValueError):
            return names.astype(np.float64)[codes], False
    return codes, True


def _is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas' NA is neither true nor false
        return True


def _standardised(column: Tensor) -> Tensor:
    """Normal scores of the ranks. MI is the same after any increasing map of a column."""
    _, codes, counts = column.unique(return_inverse=True, return_counts=True)
    if len(counts) == 1:
        return torch.zeros(len(column))
    scores = torch.special.ndtri((counts.cumsum(0) - counts.double() / 2) / len(column))[codes]
    column, scores = ((v - v.mean()) / v.std(correction=0) for v in (column.double(), scores))
    return (column if (column * scores).mean() > _ALREADY_NORMAL else scores).float()
