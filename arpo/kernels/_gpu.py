"""The Triton back end: which kernels each call launches, and the fallback where they fail."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor

from arpo.errors import FallbackWarning, notify
from arpo.kernels import _tiled
from arpo.kernels._launch import Sizes, launch
from arpo.kernels._spec import BY_MEDIAN, KERNELS, HsicOptions

P = ParamSpec("P")
R = TypeVar("R")

# HSIC keeps this many distances of each variable. Beyond that it goes twice over stripes of rows.
MOST_KEPT_PAIRS = 2**25
_FEWEST_STRIPE_ROWS = 64
_PROGRAMS_WANTED = 256
_ROWS_TO_A_SPLIT = 512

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
            notify(
                f"The Triton kernels failed, so the PyTorch path takes over: {error}",
                FallbackWarning,
            )
            return getattr(_tiled, function.__name__)(*args, **kwargs)

    return guarded


def _blocks(n: int, size: int) -> int:
    return -(-n // size)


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
    call = _Hsic(x.contiguous(), y.contiguous(), mask, options, (sigma_x, sigma_y))
    value = call.statistic()
    return value, call.gradients(wanted) if any(wanted) else [None] * 4


class _Hsic:
    """Five launches, where the distances fit: those, the medians, sums, statistic and gradients."""

    def __init__(
        self,
        x: Tensor,
        y: Tensor,
        mask: Tensor | None,
        options: HsicOptions,
        sigmas: Sequence[Tensor | float],
    ) -> None:
        self.x, self.y, self.options = x, y, options
        self.kept = None if mask is None else mask.contiguous()
        self.batch, self.n = batch, n = x.shape[:-2].numel(), x.shape[-2]
        self.widths = x.shape[-1], y.shape[-1]
        self.rows = rows = min(n, max(_FEWEST_STRIPE_ROWS, MOST_KEPT_PAIRS // (batch * n)))
        self.stripes = [(batch, n, first, min(rows, n - first)) for first in range(0, n, rows)]
        self.work = batch * rows * n * sum(self.widths)
        self.squared = x.new_empty(2 * batch * rows * n)
        self.offsets, self.factors = x.new_empty((batch, 2, n)), x.new_empty((batch, 3))
        self.kernels = {
            "X_KERNEL": KERNELS.index(options.kernel_x),
            "Y_KERNEL": KERNELS.index(options.kernel_y),
        }
        if rows == n:
            self._measure(self.stripes[0])
        self.sigmas = self._bandwidths(sigmas)

    def statistic(self) -> Tensor:
        sums = self.x.new_empty((self.batch, 5, self.n), dtype=torch.float64)
        for stripe in self.stripes:
            if self.rows < self.n:
                self._measure(stripe)
            launch(
                "hsic_sums", functools.partial(self._row_blocks, stripe),
                self.squared, self.kept, sums, *self.sigmas, *stripe,
                **self.kernels, UNBIASED=int(self.options.unbiased),
            )  # fmt: skip
        value = self.x.new_empty(self.x.shape[:-2])
        launch(
            "hsic_statistic", lambda _: (self.batch,),
            sums, self.kept, value, self.offsets, self.factors, self.n,
            UNBIASED=int(self.options.unbiased), NORMALIZE=self.options.normalize,
        )  # fmt: skip
        return value

    def gradients(self, wanted: Sequence[bool]) -> list[Tensor | None]:
        x, y = self.x, self.y
        sides = [wanted[0] or wanted[2], wanted[1] or wanted[3]]
        grads = [torch.empty_like(own) if sides[s] else own for s, own in enumerate((x, y))]
        by_row = x.new_zeros((2, *x.shape[:-1])) if any(wanted[2:]) else None

        def grid(stripe: tuple[int, ...], sizes: Sizes) -> tuple[int, ...]:
            blocks = (_blocks(width, sizes["FEATURES"]) for width in self.widths)
            return *self._row_blocks(stripe, sizes), sum(itertools.compress(blocks, sides))

        for stripe in self.stripes:
            if self.rows < self.n:
                self._measure(stripe)
            launch(
                "hsic_gradients", functools.partial(grid, stripe),
                x, y, self.kept, self.squared, self.offsets, self.factors, *grads, by_row,
                *self.sigmas, *stripe, *self.widths, int(sides[0]), **self.kernels, work=self.work,
            )  # fmt: skip
        every = [*grads, *(() if by_row is None else (own.sum(-1) for own in by_row))]
        return [every[index] if want else None for index, want in enumerate(wanted)]

    def _row_blocks(self, stripe: tuple[int, ...], sizes: Sizes) -> tuple[int, ...]:
        return (self.batch * _blocks(stripe[-1], sizes["BLOCK"]),)

    def _measure(self, stripe: tuple[int, ...]) -> None:
        def grid(sizes: Sizes) -> tuple[int, ...]:
            return self._row_blocks(stripe, sizes)[0] * _blocks(self.n, sizes["BLOCK"]), 2

        launch(
            "hsic_distances", grid, self.x, self.y, self.kept, self.squared, *stripe, *self.widths,
            WHOLE=self.rows == self.n, work=self.work,
        )  # fmt: skip

    def _bandwidths(self, sigmas: Sequence[Tensor | float]) -> list[Tensor | float | None]:
        """As the kernels take each: a tensor and a number, of which one counts."""
        if any(sigma is BY_MEDIAN for sigma in sigmas):
            found = (
                _medians(self.squared, self.kept, self.batch, self.n).view(2, -1)
                if self.rows == self.n
                else [median(rows, self.kept) for rows in (self.x, self.y)]
            )
            sigmas = [found[s] if own is BY_MEDIAN else own for s, own in enumerate(sigmas)]
        pairs = [(s.contiguous(), 1.0) if isinstance(s, Tensor) else (None, s) for s in sigmas]
        return [*pairs[0], *pairs[1]]


def _medians(squared: Tensor, kept: Tensor | None, batch: int, n: int) -> Tensor:
    sigmas = squared.new_empty(squared.numel() // (n * n))
    launch("medians", lambda _: (len(sigmas),), squared, kept, sigmas, batch, n)
    return sigmas


@_or_tiled
def median(x: Tensor, mask: Tensor | None) -> Tensor:
    kept, leading = None if mask is None else mask.contiguous(), x.shape[:-2]
    return _medians(distances(x, None, True), kept, leading.numel(), x.shape[-2]).view(leading)


@_or_tiled
def distances(x: Tensor, y: Tensor | None, squared: bool) -> Tensor:
    x = x.contiguous()
    other = x if y is None else y.contiguous()
    batch, (n, width), m = x.shape[:-2].numel(), x.shape[-2:], other.shape[-2]
    out = x.new_empty((*x.shape[:-1], m))
    launch(
        "distances", lambda own: (batch * _blocks(n, own["BLOCK"]) * _blocks(m, own["BLOCK"]),),
        x, other, out, n, m, width, SQUARED=squared, SAME=y is None, work=batch * n * m * width,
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
    sets = [rows.contiguous() for rows in (x, x if y is None else y)]
    grad, distances = (m.reshape(-1, *m.shape[-2:]) for m in (grad, distances.contiguous()))

    def pull(side: int) -> Tensor:
        upstream, values = (grad.mT, distances.mT) if side else (grad, distances)
        (batch, n, m), width = values.shape, x.shape[-1]
        # Few rows would leave the GPU idle, so their columns are split. No sum needs atomics.
        programs = batch * _blocks(n, 64) * _blocks(width, 64)
        splits = max(1, min(_PROGRAMS_WANTED // programs, m // _ROWS_TO_A_SPLIT))
        pieces = x.new_empty((splits, *sets[side].shape))
        launch(
            "distance_gradients",
            lambda own: (batch * _blocks(n, own["BLOCK"]), _blocks(width, own["FEATURES"]), splits),
            sets[side], sets[1 - side], upstream, values, pieces,
            *upstream.stride(), *values.stride()[1:], batch, n, m, width,
            SQUARED=squared, SAME=y is None, work=batch * n * m * width,
        )  # fmt: skip
        return pieces.sum(0) if splits > 1 else pieces[0]

    return [pull(0) if wanted[0] else None, pull(1) if y is not None and wanted[1] else None]
