"""Reads scikit-learn's `y`, in any of its forms, as the labels of each row."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arpo.errors import require

RowLabels = list[Any] | None  # None where a row was not labelled
_COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)


class Labels(NamedTuple):
    classes: NDArray[Any]
    rows: list[RowLabels]
    is_multi_label: bool


def read_labels(y: Any) -> Labels:
    """Reads the `y` of `fit`. The classes are sorted, and keep the type that `y` gave them."""
    table = _as_array(y)
    if _is_flags(table):
        classes = np.arange(table.shape[1])
        return Labels(classes, labels_of_rows(table, classes), is_multi_label=True)

    rows = [_labels_in(cell) for cell in table]
    values = all_labels(rows)
    require(
        not mixes_text(values), "The labels mix text with other values. Give them all one type."
    )
    # A column of texts in pandas holds objects, and NumPy's own strings would lose that type.
    are_texts = any(isinstance(value, str) for value in values)
    keeps_objects = are_texts and hasattr(y, "dtype") and table.dtype == object
    classes = np.unique(np.array(values, object if keeps_objects else None))
    is_column = table.shape[1:] == (1,)
    has_lists = any(isinstance(cell, _COLLECTIONS) for cell in table)
    return Labels(classes, rows, is_multi_label=has_lists and not is_column)


def labels_of_rows(y: Any, classes: NDArray[Any]) -> list[RowLabels]:
    """Returns each row's labels. In an array of 0s and 1s, the columns stand for `classes`."""
    table = _as_array(y)
    if not (_is_flags(table) and table.shape[1] == len(classes)):
        return [_labels_in(cell) for cell in table]
    return [
        None if any(map(is_missing, flags)) else list(classes[flags.astype(bool)])
        for flags in table
    ]


def all_labels(rows: Iterable[RowLabels]) -> list[Any]:
    """Returns the labels of all the rows in one list."""
    labels = []
    for row_labels in rows:
        if row_labels is not None:
            labels += row_labels
    return labels


def mixes_text(labels: Iterable[Any]) -> bool:
    """Returns whether only some labels are strings. Then 1 and "1" could share one name."""
    return len({isinstance(label, str) for label in labels}) > 1


def is_missing(value: Any) -> bool:
    """Returns whether the value is None, a blank, or the NaN of NumPy or pandas."""
    if isinstance(value, str):
        return not value.strip()
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas' NA is neither equal nor unequal to itself
        return True


def _as_array(y: Any) -> NDArray[Any]:
    if hasattr(y, "toarray"):  # a sparse matrix
        y = y.toarray()
    # In a plain list, NumPy would turn a NaN among texts into "nan".
    is_typed = isinstance(getattr(y, "dtype", None), np.dtype)
    table = np.asarray(y, None if is_typed else object)
    require(table.ndim in (1, 2), "y needs a label, or a list of labels, for each text.")
    return table


def _is_flags(table: NDArray[Any]) -> bool:
    """Returns whether it is a (rows, labels) array of 0s and 1s."""
    if table.ndim != 2 or table.shape[1] < 2:
        return False
    return all(is_missing(cell) or cell in (0, 1) for cell in table.flat)


def _labels_in(cell: Any) -> RowLabels:
    """Returns the labels in one entry of `y`, or None if it holds only missing values.

    An empty list is not missing: it says that no label applies.
    """
    given = list(cell) if isinstance(cell, _COLLECTIONS) else [cell]
    present = [label for label in given if not is_missing(label)]
    if given and not present:
        return None
    return present
