"""The Triton back end: which kernels each call launches, and the fallback where they fail."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, ParamSpec, TypeVar

import torch
from torch import Tensor

from arpo.errors import FallbackWarning, notify
from arpo.kernels import _tiled
from arpo.kernels._launch import Sizes, launch
from arpo.kernels._spec import BY_MEDIAN, KERNELS, HsicOptions, Median

P = ParamSpec("P")
R = TypeVar("R")

# HSIC keeps this many distances of each variable. Beyond that it goes twice over stripes of rows.
MOST_KEPT_PAIRS = 2**25
_FEWEST_STRIPE_ROWS = 64
_PROGRAMS_WANTED = 256
_ROWS_TO_A_SPLIT = 512

# Set by the first failure, after which `backend` no longer chooses Triton.
failed = False


def _or_tiled(function: Callable[P, R]) -> Callable[P, R]:
    """Makes a function fall back on the one of its name in `_tiled`, if Triton fails."""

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


# These have no Triton kernels.
nearest = _tiled.nearest
count_within = _tiled.count_within
negatives = _tiled.negatives
negatives_backward = _tiled.negatives_backward


def _blocks(n: int, size: int) -> int:
    """Returns how many blocks of `size` cover n items."""
    return (n + size - 1) // size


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
    call = _HsicCall(x, y, sigma_x, sigma_y, mask, options)
    value = call.statistic()
    if not any(wanted):
        return value, [None] * 4
    return value, call.gradients(wanted)


class _Stripe(NamedTuple):
    """Consecutive rows, whose distances to all rows are in memory together."""

    first: int
    rows: int


class _Bandwidth(NamedTuple):
    """A bandwidth as the kernels take it. `number` counts only where `tensor` is None."""

    tensor: Tensor | None
    number: float


def _as_bandwidth(sigma: Tensor | float) -> _Bandwidth:
    if isinstance(sigma, Tensor):
        return _Bandwidth(sigma.contiguous(), 1.0)
    return _Bandwidth(None, sigma)


class _HsicCall:
    """The buffers and launches of one HSIC call.

    Where all the distances fit in memory, there are six launches: the distances, the medians, the
    row sums, the statistic, the gradients and the medians' gradients. Otherwise each stripe's
    distances are computed once for the sums, and again for the gradients.
    """

    def __init__(
        self,
        x: Tensor,
        y: Tensor,
        sigma_x: Tensor | float,
        sigma_y: Tensor | float,
        mask: Tensor | None,
        options: HsicOptions,
    ) -> None:
        self.x = x.contiguous()
        self.y = y.contiguous()
        self.kept = None if mask is None else mask.contiguous()
        self.options = options
        self.x_kernel = KERNELS.index(options.kernel_x)
        self.y_kernel = KERNELS.index(options.kernel_y)
        self.batch = x.shape[:-2].numel()
        self.n = x.shape[-2]
        self.x_width = x.shape[-1]
        self.y_width = y.shape[-1]

        rows_that_fit = MOST_KEPT_PAIRS // (self.batch * self.n)
        stripe_rows = min(self.n, max(_FEWEST_STRIPE_ROWS, rows_that_fit))
        self.stripes = [
            _Stripe(first, min(stripe_rows, self.n - first))
            for first in range(0, self.n, stripe_rows)
        ]
        self.keeps_distances = len(self.stripes) == 1
        stripe_pairs = self.batch * stripe_rows * self.n
        self.work = stripe_pairs * (self.x_width + self.y_width)
        self.squared = x.new_empty(2 * stripe_pairs)
        # `statistic` writes these two, and `gradients` reads them.
        self.offsets = x.new_empty((self.batch, 2, self.n))
        self.factors = x.new_empty((self.batch, 3))

        if self.keeps_distances:
            self._compute_distances(self.stripes[0])
        self.x_by_median = sigma_x is BY_MEDIAN
        self.y_by_median = sigma_y is BY_MEDIAN
        if self.x_by_median or self.y_by_median:
            medians, self.median_pairs = self._medians_of_both()
            if self.x_by_median:
                sigma_x = medians[0]
            if self.y_by_median:
                sigma_y = medians[1]
        self.sigma_x = _as_bandwidth(sigma_x)
        self.sigma_y = _as_bandwidth(sigma_y)

    def statistic(self) -> Tensor:
        sums = self.x.new_empty((self.batch, 5, self.n), dtype=torch.float64)
        for stripe in self.stripes:
            if not self.keeps_distances:
                self._compute_distances(stripe)
            self._compute_sums(stripe, sums)
        value = self.x.new_empty(self.x.shape[:-2])
        launch(
            "hsic_statistic", lambda sizes: (self.batch,),
            sums, self.kept, value, self.offsets, self.factors, self.n,
            UNBIASED=int(self.options.unbiased), NORMALIZE=self.options.normalize,
        )  # fmt: skip
        return value

    def gradients(self, wanted: Sequence[bool]) -> list[Tensor | None]:
        """Returns the `wanted` gradients in x, y, sigma_x and sigma_y. Call `statistic` first."""
        wants_x, wants_y, wants_sigma_x, wants_sigma_y = wanted
        # The programs for a variable also sum the gradient of its bandwidth.
        runs_x = wants_x or wants_sigma_x
        runs_y = wants_y or wants_sigma_y
        # The kernel needs two pointers, though it never writes to a variable that does not run.
        grad_x = torch.empty_like(self.x) if runs_x else self.x
        grad_y = torch.empty_like(self.y) if runs_y else self.y
        through_median_x = wants_x and self.x_by_median
        through_median_y = wants_y and self.y_by_median
        sigma_grads = None
        if wants_sigma_x or wants_sigma_y or through_median_x or through_median_y:
            sigma_grads = self.x.new_empty((2, *self.x.shape[:-1]))

        def grid(stripe: _Stripe, sizes: Sizes) -> tuple[int, ...]:
            x_blocks = _blocks(self.x_width, sizes["FEATURES"]) if runs_x else 0
            y_blocks = _blocks(self.y_width, sizes["FEATURES"]) if runs_y else 0
            return self._row_blocks(stripe, sizes), x_blocks + y_blocks

        for stripe in self.stripes:
            if not self.keeps_distances:
                self._compute_distances(stripe)
            launch(
                "hsic_gradients", functools.partial(grid, stripe),
                self.x, self.y, self.kept, self.squared,
                self.offsets, self.factors, grad_x, grad_y, sigma_grads,
                self.sigma_x.tensor, self.sigma_x.number, self.sigma_y.tensor, self.sigma_y.number,
                self.batch, self.n, stripe.first, stripe.rows,
                self.x_width, self.y_width, int(runs_x),
                X_KERNEL=self.x_kernel, Y_KERNEL=self.y_kernel, work=self.work,
            )  # fmt: skip

        if through_median_x or through_median_y:
            sides = int(through_median_x) + int(through_median_y)
            launch(
                "median_gradients", lambda sizes: (self.batch, sides),
                self.x, self.y, grad_x, grad_y, self.median_pairs, sigma_grads,
                self.batch, self.n, self.x_width, self.y_width, int(through_median_x),
            )  # fmt: skip

        grads = [grad_x if wants_x else None, grad_y if wants_y else None, None, None]
        if sigma_grads is not None:
            grads[2] = sigma_grads[0].sum(-1) if wants_sigma_x else None
            grads[3] = sigma_grads[1].sum(-1) if wants_sigma_y else None
        return grads

    def _row_blocks(self, stripe: _Stripe, sizes: Sizes) -> int:
        return self.batch * _blocks(stripe.rows, sizes["BLOCK"])

    def _compute_distances(self, stripe: _Stripe) -> None:
        def grid(sizes: Sizes) -> tuple[int, ...]:
            tiles = self._row_blocks(stripe, sizes) * _blocks(self.n, sizes["BLOCK"])
            return tiles, 2  # for x and for y

        launch(
            "hsic_distances", grid,
            self.x, self.y, self.kept, self.squared,
            self.batch, self.n, stripe.first, stripe.rows, self.x_width, self.y_width,
            WHOLE=self.keeps_distances, work=self.work,
        )  # fmt: skip

    def _compute_sums(self, stripe: _Stripe, sums: Tensor) -> None:
        launch(
            "hsic_sums", lambda sizes: (self._row_blocks(stripe, sizes),),
            self.squared, self.kept, sums,
            self.sigma_x.tensor, self.sigma_x.number, self.sigma_y.tensor, self.sigma_y.number,
            self.batch, self.n, stripe.first, stripe.rows,
            X_KERNEL=self.x_kernel, Y_KERNEL=self.y_kernel, UNBIASED=int(self.options.unbiased),
        )  # fmt: skip

    def _medians_of_both(self) -> Median:
        """Returns the median rule's results for x, stacked on those for y."""
        if self.keeps_distances:
            return _medians(self.squared, self.kept, (2, self.batch), self.batch, self.n)
        of_x = median(self.x, self.kept)
        of_y = median(self.y, self.kept)
        return Median(torch.stack([of_x.sigma, of_y.sigma]), torch.stack([of_x.pairs, of_y.pairs]))


def _medians(
    squared: Tensor, kept: Tensor | None, shape: Sequence[int], batch: int, n: int
) -> Median:
    """Applies the median rule to each n x n matrix of squared distances. They form `shape`."""
    sigmas = squared.new_empty(shape)
    pairs = squared.new_empty((*shape, 2, 2), dtype=torch.long)
    launch("medians", lambda sizes: (sigmas.numel(),), squared, kept, sigmas, pairs, batch, n)
    return Median(sigmas, pairs)


@_or_tiled
def median(x: Tensor, mask: Tensor | None) -> Median:
    kept = None if mask is None else mask.contiguous()
    batch_shape = x.shape[:-2]
    squared = distances(x, None, squared=True)
    return _medians(squared, kept, batch_shape, batch_shape.numel(), x.shape[-2])


@_or_tiled
def distances(x: Tensor, y: Tensor | None, squared: bool) -> Tensor:
    x = x.contiguous()
    other = x if y is None else y.contiguous()
    batch = x.shape[:-2].numel()
    n, width = x.shape[-2:]
    m = other.shape[-2]
    out = x.new_empty((*x.shape[:-1], m))

    def grid(sizes: Sizes) -> tuple[int, ...]:
        return (batch * _blocks(n, sizes["BLOCK"]) * _blocks(m, sizes["BLOCK"]),)

    launch(
        "distances", grid,
        x, other, out, n, m, width,
        SQUARED=squared, SAME=y is None, work=batch * n * m * width,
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
    x = x.contiguous()
    other = x if y is None else y.contiguous()
    n, m = distances.shape[-2:]
    grad = grad.reshape(-1, n, m)
    distances = distances.contiguous().reshape(-1, n, m)
    grad_x = None
    if wanted[0]:
        grad_x = _distance_gradient(x, other, grad, distances, squared, same=y is None)
    grad_y = None
    if y is not None and wanted[1]:
        grad_y = _distance_gradient(other, x, grad.mT, distances.mT, squared, same=False)
    return [grad_x, grad_y]


def _distance_gradient(
    x: Tensor, y: Tensor, upstream: Tensor, distances: Tensor, squared: bool, *, same: bool
) -> Tensor:
    """Returns the gradient in x. `upstream` and `distances` are (batch, n, m), strided or not."""
    batch, n, m = distances.shape
    width = x.shape[-1]
    # Few rows would leave the GPU idle, so their columns are split. No sum needs atomics.
    programs = batch * _blocks(n, 64) * _blocks(width, 64)
    splits = max(1, min(_PROGRAMS_WANTED // programs, m // _ROWS_TO_A_SPLIT))
    partial_sums = x.new_empty((splits, *x.shape))

    def grid(sizes: Sizes) -> tuple[int, ...]:
        return batch * _blocks(n, sizes["BLOCK"]), _blocks(width, sizes["FEATURES"]), splits

    launch(
        "distance_gradients", grid,
        x, y, upstream, distances, partial_sums,
        *upstream.stride(), *distances.stride()[1:],
        batch, n, m, width,
        SQUARED=squared, SAME=same, work=batch * n * m * width,
    )  # fmt: skip
    return partial_sums.sum(0) if splits > 1 else partial_sums[0]
