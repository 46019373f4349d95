"""Checks what callers pass, and brings it to the form that the back ends take."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from arpo.errors import InputError


def check_tensor(name: str, x: Tensor) -> None:
    if not isinstance(x, Tensor):
        raise InputError(f"{name} must be a torch.Tensor, got {type(x).__name__}.")
    if x.ndim == 0 or x.is_complex() or x.layout != torch.strided:
        raise InputError(
            f"{name} must be a dense, real tensor of shape (..., rows, features), "
            f"got {x.dtype} of shape {tuple(x.shape)}."
        )


def are_plain(x: Tensor, y: Tensor) -> bool:
    """Returns whether two sets of rows need no conversion. One check keeps small calls cheap."""
    return (
        type(x) is type(y) is Tensor
        and x.dtype is y.dtype is torch.float32
        and x.layout is y.layout is torch.strided
        and (x.ndim == y.ndim == 2 or (x.ndim == y.ndim > 2 and x.shape[:-2] == y.shape[:-2]))
        and ((x.is_cpu and y.is_cpu) or x.device == y.device)
    )


def with_features(x: Tensor, other: Tensor | None = None) -> Tensor:
    """Adds the feature dimension to a 1-D tensor, or to labels shaped like `other`'s rows."""
    if x.ndim == 1:
        return x[:, None]
    if other is None or x.is_floating_point() or not other.is_floating_point():
        return x
    return x[..., None] if x.ndim == other.ndim - 1 else x


def compute_dtype(x: Tensor, y: Tensor) -> torch.dtype:
    """Returns float64 if either input has it, and otherwise float32."""
    return torch.float64 if torch.float64 in (x.dtype, y.dtype) else torch.float32


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype == dtype else x.to(dtype)


def label_coordinates(labels: Tensor) -> Tensor:
    """Returns points that coincide exactly where the labels do, even in float32."""
    if labels.is_floating_point():
        return labels.detach()
    # float32 holds 24 bits exactly, so a 64-bit label becomes three coordinates of 22 or fewer.
    whole = labels.long()
    low_bits = 2**22 - 1
    return torch.cat([whole & low_bits, (whole >> 22) & low_bits, whole >> 44], -1)


def align(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Broadcasts the leading dimensions of two sets of rows."""
    if x.device != y.device:
        raise InputError(f"x is on {x.device} but y is on {y.device}.")
    if x.shape[:-2] == y.shape[:-2]:
        return x, y
    try:
        leading = torch.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    except RuntimeError:
        raise InputError(
            f"The leading dimensions of x {tuple(x.shape)} and y {tuple(y.shape)} do not broadcast."
        ) from None
    return x.expand(*leading, -1, -1), y.expand(*leading, -1, -1)


def as_point_sets(x: Tensor, y: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Checks x and y, and returns them as rows of one dtype with equal leading dimensions."""
    check_tensor("x", x)
    if y is None:
        return cast(with_features(x), compute_dtype(x, x)), None
    check_tensor("y", y)
    x = with_features(x)
    y = with_features(y)
    if x.shape[-1] != y.shape[-1]:
        raise InputError(
            f"x and y need equally many features, got shapes {tuple(x.shape)} and {tuple(y.shape)}."
        )
    dtype = compute_dtype(x, y)
    return align(cast(x, dtype), cast(y, dtype))


def with_mask(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Broadcasts rows and their mask against each other."""
    if not isinstance(mask, Tensor) or mask.dtype != torch.bool or mask.device != x.device:
        raise InputError(f"mask must be a boolean tensor on {x.device}, True for the rows to keep.")
    if mask.shape[-1:] != x.shape[-2:-1]:
        raise InputError(
            f"mask {tuple(mask.shape)} needs one entry for each row of {tuple(x.shape)}."
        )
    x, column = align(x, mask[..., None])
    return x, column[..., 0]


def check_operands(
    x: Tensor, expected: Iterable[tuple[Tensor, Sequence[int]]] = (), mask: Tensor | None = None
) -> None:
    """Guards `torch.ops.arpo`, whose callers skip the checks above, from reading out of bounds.

    `expected` holds each of the other operands, with the shape that it must have.
    """
    fits = x.ndim >= 2 and x.numel() > 0 and x.dtype in (torch.float32, torch.float64)
    for operand, shape in expected:
        fits &= operand.shape == tuple(shape) and operand.numel() > 0
        fits &= operand.dtype == x.dtype and operand.device == x.device
    if mask is not None:
        fits &= mask.shape == x.shape[:-1] and mask.dtype == torch.bool and mask.device == x.device
    if not fits:
        raise InputError(
            "torch.ops.arpo takes float32 or float64 tensors that match in dtype, device and "
            "shape. The functions of arpo.kernels convert and broadcast for you."
        )


def check_point_sets(
    x: Tensor, y: Tensor | None, expected: Iterable[tuple[Tensor, Sequence[int]]] = ()
) -> None:
    """Does as `check_operands`, and checks that y has x's features, in any number of rows."""
    if y is not None:
        expected = [*expected, (y, (*x.shape[:-2], y.shape[-2], x.shape[-1]))]
    check_operands(x, expected)
