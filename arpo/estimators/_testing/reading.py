"""Brings the arrays, series, frames and lists that a test takes to tensors."""

from typing import Any

import torch
from torch import Tensor

from arpo.errors import InputError
from arpo.estimators._mi.columns import as_given, as_measured


def as_tensors(x: Any, y: Any, given: Any) -> tuple[Tensor, Tensor, Tensor | None]:
    """Returns tensors unchanged, and anything else as a tensor on their device."""
    devices = [data.device for data in (x, y, given) if isinstance(data, Tensor)]
    device = devices[0] if devices else torch.device("cpu")
    is_batch = max(getattr(x, "ndim", 0), getattr(y, "ndim", 0)) > 2

    def convert(name: str, data: Any) -> Tensor:
        if isinstance(data, Tensor):
            return data
        if _holds_only(data, "fiub" if is_batch else "f"):
            return torch.from_numpy(data.astype(_native_dtype(data))).to(device)
        if getattr(data, "ndim", 0) > 2:
            raise InputError(f"{name} is a batch, so it must be a tensor or an array of numbers.")
        read = as_given if name == "given" else as_measured
        return read(name, data).to(device)

    return convert("x", x), convert("y", y), None if given is None else convert("given", given)


def _holds_only(data: Any, kinds: str) -> bool:
    """Returns whether this is a plain NumPy array, of one of these kinds of dtype."""
    import numpy as np

    return type(data) is np.ndarray and data.dtype.kind in kinds


def _native_dtype(array: Any) -> str:
    if array.dtype.kind != "f":
        return "int64"
    return "float32" if array.dtype.itemsize <= 4 else "float64"
