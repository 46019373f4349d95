"""The Triton back end: launches the kernels of `_triton`, and falls back where they fail."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from arpo.errors import notify
from arpo.kernels import _formulas, _tiled
from arpo.kernels._spec import KERNELS, HsicOptions

P = ParamSpec("P")
R = TypeVar("R")

BLOCK = 64
DEPTH = 32
TUNING = {"num_warps": 8, "num_stages": 2}
_PROGRAMS_WANTED = 256
_MOST_SPLITS = 8

failed = False


def _or_tiled(function: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        global failed
        try:
            return function(*args, **kwargs)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # Triton's failures share no base class
            failed = True
            notify(f"The Triton kernels failed, so the PyTorch path takes over: {error}")
            return getattr(_tiled, function.__name__)(*args, **kwargs)

    return guarded


def _launch(name: str, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    from arpo.kernels import _triton

    first = arguments[0]
    with torch.cuda.device(first.device) if first.is_cuda else contextlib.nullcontext():
        getattr(_triton, name)[grid](*arguments, **constants, BLOCK=BLOCK, DEPTH=DEPTH, **TUNING)


def _blocks(n: int) -> int:
    return -(-n // BLOCK)


def _row_grid(batch: int, n: int, m: int) -> tuple[int, int]:
    """A program for each block of rows, with its columns split until the GPU is full.

    Each split has its own slice of the output, so there are no atomics and results repeat.
    """
    programs = batch * _blocks(n)
    return programs, max(1, min(_PROGRAMS_WANTED // programs, _blocks(m), _MOST_SPLITS))


@_or_tiled
def hsic(
    x: Tensor,
    y: Tensor,
    sigma_x: Tensor | float,
    sigma_y: Tensor | float,
    mask: Tensor | None,
    options: HsicOptions,
    wanted: Sequence[bool],
) -> tuple[Tensor, list[Tensor | None]]:
    kept = _formulas.flat_mask(x, mask).contiguous()
    sides = (
        _formulas.make_side(x, options.kernel_x, sigma_x, kept),
        _formulas.make_side(y, options.kernel_y, sigma_y, kept),
    )
    batch, n = kept.shape
    grid = _row_grid(batch, n, n)
    tensors = [t.contiguous() for s in sides for t in (s.rows, s.centre, s.norms, s.sigma)]
    inputs = (*tensors, kept, batch, n, x.shape[-1], y.shape[-1])
    kernels = {
        "X_KERNEL": KERNELS.index(options.kernel_x),
        "Y_KERNEL": KERNELS.index(options.kernel_y),
    }

    partial = x.new_empty((grid[1], 5, batch, n))
    _launch("hsic_sums", grid, *inputs, sides[0].typical, sides[1].typical, partial, **kernels)
    sums = partial.sum(0, dtype=torch.float64)
    statistic = _formulas.finish(sums[:2], sums[2:].sum(-1), sides, kept, options)
    value = statistic.value.reshape(x.shape[:-2])
    if not any(wanted):
        return value, [None] * 4

    pieces = [
        x.new_zeros((grid[1], *s.rows.shape) if wanted[i] else 1) for i, s in enumerate(sides)
    ]
    stretch = x.new_empty((grid[1], 2, batch, n))
    weights = [part.contiguous() for part in statistic[1:]]
    _launch(
        "hsic_gradients", grid, *inputs, *weights, *pieces, stretch,
        **kernels, X_WANTED=bool(wanted[0]), Y_WANTED=bool(wanted[1]),
    )  # fmt: skip
    grads: list[Tensor | None] = [piece.sum(0) for piece in pieces]
    return value, _formulas.shaped_gradients(x, y, sides, grads, stretch.sum((0, 3)), wanted)


def _about_one_centre(x: Tensor, y: Tensor | None) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
    """A centre, and for each set its rows and their squared norms about that centre."""
    sets = [s.reshape(-1, *s.shape[-2:]).contiguous() for s in ((x,) if y is None else (x, y))]
    centre = sets[0].mean(-2, keepdim=True)
    prepared = [(rows, (rows - centre).square().sum(-1)) for rows in sets]
    return centre, [prepared[0], prepared[-1]]


@_or_tiled
def distances(x: Tensor, y: Tensor | None, squared: bool) -> Tensor:
    centre, (left, right) = _about_one_centre(x, y)
    (batch, n), m = left[1].shape, right[1].shape[1]
    out = x.new_empty((*x.shape[:-1], m))
    _launch(
        "distances", (batch * _blocks(n) * _blocks(m),), *left, *right, centre, out,
        n, m, x.shape[-1], SQUARED=squared, SAME=y is None,
    )  # fmt: skip
    return out


@_or_tiled
def distances_backward(
    grad: Tensor,
    distances: Tensor,
    x: Tensor,
    y: Tensor | None,
    squared: bool,
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    centre, sets = _about_one_centre(x, y)
    grad, distances = (matrix.reshape(-1, *matrix.shape[-2:]) for matrix in (grad, distances))

    def pull(side: int, like: Tensor) -> Tensor:
        upstream, values = (grad.mT, distances.mT) if side else (grad, distances)
        batch, n, m = values.shape
        grid = _row_grid(batch, n, m)
        pieces = x.new_zeros((grid[1], *like.shape))
        _launch(
            "distance_gradients", grid, *sets[side], *sets[1 - side], centre, upstream, values,
            pieces, *upstream.stride(), *values.stride(), batch, n, m, x.shape[-1], SQUARED=squared,
        )  # fmt: skip
        return pieces.sum(0)

    if y is None:
        return [pull(0, x) + pull(1, x), None]
    return [pull(0, x) if wanted[0] else None, pull(1, y) if wanted[1] else None]


def median(x: Tensor, mask: Tensor | None) -> Tensor:
    return _formulas.median_of(distances(x, None, squared=False), mask)
