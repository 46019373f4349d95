"""Brings tensors, arrays and data frames to standardised columns, or to label codes."""

from typing import Any

import torch
from torch import Tensor

from arpo.errors import InputError

# Whole numbers with more distinct values than this are quantities, not classes.
_MOST_CLASSES = 100
# A column this close to its normal scores is only rescaled, which adds no rank noise.
_ALREADY_NORMAL = 0.999


def prepare(name: str, data: Any) -> tuple[Tensor, int]:
    """(n, d) features and d, or (n, 1) label codes and the number of classes."""
    columns = [_as_column(name, column) for column in _split(name, data)]
    if len(columns) == 1:
        values, categorical = columns[0]
        classes, codes = values.unique(return_inverse=True)
        if categorical or (not values.is_floating_point() and len(classes) <= _MOST_CLASSES):
            return codes[:, None], len(classes)
    parts = [
        (values[:, None] == values.unique()).float()
        if categorical
        else _standardised(values.double())[:, None]
        for values, categorical in columns
    ]
    features = torch.cat(parts, -1)
    return features, features.shape[-1]


def _split(name: str, data: Any) -> list[Any]:
    if hasattr(data, "columns"):
        columns = (
            [data.iloc[:, i] for i in range(data.shape[1])] if hasattr(data, "iloc") else list(data)
        )
    else:
        if not hasattr(data, "ndim"):
            import numpy as np

            data = np.asarray(data)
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
        import numpy as np

        array = np.asarray(column)
        if hasattr(column, "isna") and column.isna().any():
            raise InputError(f"{name} has missing values. Drop or fill those rows first.")
        categorical = (
            array.dtype.kind not in "fiub" or str(getattr(column, "dtype", "")) == "category"
        )
        if categorical:
            array = np.unique(array.astype(str), return_inverse=True)[1]
        values = torch.from_numpy(array.astype(np.float64 if array.dtype.kind == "f" else np.int64))
    if not values.isfinite().all():
        raise InputError(f"{name} holds NaN or infinity. Drop or fill those rows first.")
    return values if values.is_floating_point() else values.long(), categorical


def _standardised(column: Tensor) -> Tensor:
    """Normal scores of the ranks. MI is the same after any increasing map of a column."""
    _, codes, counts = column.unique(return_inverse=True, return_counts=True)
    if len(counts) == 1:
        return torch.zeros(len(column))
    scores = torch.special.ndtri((counts.cumsum(0) - counts.double() / 2) / len(column))[codes]
    column, scores = ((v - v.mean()) / v.std(correction=0) for v in (column, scores))
    return (column if (column * scores).mean() > _ALREADY_NORMAL else scores).float()
