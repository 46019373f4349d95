"""Brings tensors, arrays and data frames to standardised columns, or to label codes."""

import contextlib
from collections.abc import Callable
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from arpo.errors import InputError
from arpo.estimators._inputs import SMALLEST_GROUP
from arpo.estimators._mi.counts import joint_codes

# Numbers are labels where they have few distinct values, and each comes often enough to count.
_MOST_CLASSES = 100
_ROWS_PER_CLASS = 10
_FEW_VALUES = 10
# A column this close to its normal scores is only rescaled, which adds no rank noise.
_ALREADY_NORMAL = 0.999


class Variable(NamedTuple):
    """One side of an estimate, ready for an estimator."""

    rows: Tensor  # (n, width) features, or (n, 1) label codes
    width: int  # or the number of classes
    codes: Tensor | None  # (n,): which distinct row each is, if the variable is discrete
    has_ties: bool  # whether any of its columns is discrete


class _Column(NamedTuple):
    values: Tensor  # (n,)
    holds_names: bool  # whether the values are codes for names, which have no order
    distinct: int  # how many values differ

    @property
    def is_discrete(self) -> bool:
        return 2 * self.distinct <= len(self.values)


def prepare(
    name: str, data: Any, *, width: int | None = None, rows_per_class: int = _ROWS_PER_CLASS
) -> Variable:
    """Returns the data as labels or as features. Its values decide which, and never its dtype.

    Args:
        name: The argument's name, for messages.
        data: A tensor, array, list, series or data frame.
        width: The number of features or classes that a built estimator expects.
        rows_per_class: Numbers are labels only with at least this many rows for each class.
    """
    columns = [_as_column(name, column) for column in _split(name, data)]
    n = len(columns[0].values)
    has_ties = any(column.is_discrete for column in columns)
    codes = None
    classes = n
    if all(column.is_discrete for column in columns):
        codes = joint_codes(*(column.values for column in columns))
        classes = len(codes.unique())

    if len(columns) == 1 and columns[0].holds_names:
        is_labels = True
    elif width is None:
        is_labels = classes <= min(_MOST_CLASSES, n / rows_per_class)
    else:
        is_labels = len(columns) == 1 and width > 1
    if is_labels:
        codes = joint_codes(*(column.values for column in columns))
        return Variable(codes[:, None], len(codes.unique()), codes, has_ties)

    features = _as_features(name, columns, _standardised)
    is_discrete = 2 * classes <= n
    return Variable(features, features.shape[-1], codes if is_discrete else None, has_ties)


def as_measured(name: str, data: Any) -> Tensor:
    """Returns (n,) labels, or (n, d) float64 features in their own units.

    One column of names is labels. So is one of integers that repeat, and have few values.
    """
    columns = [_as_column(name, column) for column in _split(name, data)]
    first = columns[0]
    if len(columns) == 1 and not first.values.is_floating_point():
        most = max(_FEW_VALUES, min(_MOST_CLASSES, len(first.values) / _ROWS_PER_CLASS))
        if first.holds_names or (first.is_discrete and first.distinct <= most):
            return first.values
    return _as_features(name, columns, Tensor.double)


def as_given(name: str, data: Any) -> Tensor:
    """Returns one column of names or integers as (n,) labels, and else (n, d) float64 values."""
    columns = [_as_column(name, column) for column in _split(name, data)]
    if len(columns) == 1 and not columns[0].values.is_floating_point():
        return columns[0].values
    return _as_features(name, columns, Tensor.double)


def as_condition(data: Any) -> Tensor:
    """Returns what `as_given` does, with labels counted from 0. Floats that repeat are labels."""
    rows = as_given("given", data)
    if not rows.is_floating_point():
        return joint_codes(rows)
    by_value = prepare("given", rows, rows_per_class=SMALLEST_GROUP).rows
    return rows if by_value.is_floating_point() else by_value[:, 0]


def as_quantity(rows: Tensor) -> Tensor:
    """Returns labels of more than a few values as normal scores, in the order of their codes.

    Features, and labels of a few values, are returned unchanged.
    """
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
    n = len(rows)
    for column in rows.T:
        if _FEW_VALUES < len(column.unique()) < n:
            shuffle = torch.randperm(n, generator=generator)
            ascending = shuffle[column[shuffle].argsort(stable=True)]
            ranks = torch.empty(n, dtype=torch.float64)
            ranks[ascending] = torch.arange(n).double()
            # The jitter moves them off the grid of the ranks, on which distances would tie in turn.
            ranks += torch.rand(n, generator=generator).clamp(0.01, 0.99)
            column.copy_(torch.special.ndtri(ranks / n))
    return rows


def _as_features(name: str, columns: list[_Column], convert: Callable[[Tensor], Tensor]) -> Tensor:
    """Returns numbers converted and names one-hot, side by side."""
    parts = []
    for index, column in enumerate(columns):
        if not column.holds_names:
            parts.append(convert(column.values)[:, None])
        elif column.is_discrete:
            parts.append((column.values[:, None] == column.values.unique()).float())
        else:
            # Each name becomes a feature, so ids would cost the square of the rows, and drown the
            # other columns.
            raise InputError(
                f"Column {index} of {name} has {column.distinct} distinct names in "
                f"{len(column.values)} rows, as ids do. Drop it first."
            )
    return torch.cat(parts, -1)


def _split(name: str, data: Any) -> list[Any]:
    """Returns the columns of a data frame, array, tensor or list."""
    columns = []
    if hasattr(data, "columns") and hasattr(data, "iloc"):  # pandas
        columns = [data.iloc[:, index] for index in range(data.shape[1])]
    elif hasattr(data, "columns"):  # other data frames iterate over their columns
        columns = list(data)
    else:
        if not hasattr(data, "ndim"):
            import numpy as np

            # With any other dtype, one name would turn every number into text.
            data = np.asarray(data, dtype=object)
        if data.ndim == 1:
            columns = [data]
        elif data.ndim == 2:
            columns = list(data.T)
    if not columns:
        raise InputError(
            f"{name} must be (rows,) or (rows, features), got shape {tuple(data.shape)}."
        )
    return columns


def _as_column(name: str, column: Any) -> _Column:
    if isinstance(column, Tensor):
        values = column.detach().cpu()
        holds_names = False
    else:
        array, holds_names = _as_array(name, column)
        values = torch.from_numpy(array.astype("float64" if array.dtype.kind == "f" else "int64"))
    if not values.isfinite().all():
        raise InputError(f"{name} holds NaN or infinity. Drop or fill those rows first.")
    if not values.is_floating_point():
        values = values.long()
    return _Column(values, holds_names, len(values.unique()))


def _as_array(name: str, column: Any) -> tuple[Any, bool]:
    """Returns a NumPy array of numbers, and whether they are codes for names."""
    import numpy as np

    array = np.asarray(column)
    holds_objects = array.dtype == object
    holds_times = array.dtype.kind in "mM"
    if array.dtype.kind == "c" or (holds_objects and any(map(np.ndim, array))):
        raise InputError(f"Each cell of {name} must be one real number, or one name.")
    may_have_gaps = holds_objects or holds_times
    if np.ma.is_masked(column) or (may_have_gaps and any(map(_is_missing, array))):
        raise InputError(f"{name} has missing values. Drop or fill those rows first.")

    if holds_objects and all(isinstance(cell, Real | Decimal | np.bool_) for cell in array):
        fits_int64 = all(isinstance(cell, Integral) and abs(int(cell)) < 2**63 for cell in array)
        array = array.astype(np.int64 if fits_int64 else np.float64)
    if holds_times:
        array = array.astype(np.int64)
    is_numeric = array.dtype.kind in "fiub"
    if is_numeric and str(getattr(column, "dtype", "")) != "category":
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
    """Returns the normal scores of the ranks. MI is the same after any increasing map."""
    _, codes, counts = column.unique(return_inverse=True, return_counts=True)
    if len(counts) == 1:
        return torch.zeros(len(column))
    mid_ranks = counts.cumsum(0) - counts.double() / 2
    scores = _z_scores(torch.special.ndtri(mid_ranks / len(column))[codes])
    rescaled = _z_scores(column.double())
    correlation = (rescaled * scores).mean()
    return rescaled.float() if correlation > _ALREADY_NORMAL else scores.float()


def _z_scores(values: Tensor) -> Tensor:
    return (values - values.mean()) / values.std(correction=0)
