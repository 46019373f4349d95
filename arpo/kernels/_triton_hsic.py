"""Triton kernels for HSIC: distances, row sums, the statistic, and the gradient.

Each launch serves both variables. `squared` is (2, batch, rows, n): the distances from the `rows`
rows that start at `first`. `local` indexes those rows, and `i` and `j` index all n. A bandwidth is
a tensor, or where that is None a number. K and L are the Gram matrices of x and y.
"""

from __future__ import annotations

import triton
import triton.language as tl

from arpo.kernels import _spec
from arpo.kernels._triton_pairs import (
    inverse,
    kept_rows,
    program_tile,
    squared_tile,
    weighted_differences,
)

RBF = tl.constexpr(_spec.KERNELS.index("rbf"))
LAPLACE = tl.constexpr(_spec.KERNELS.index("laplace"))
IMQ = tl.constexpr(_spec.KERNELS.index("imq"))
LINEAR = tl.constexpr(_spec.KERNELS.index("linear"))
DISTANCE = tl.constexpr(_spec.KERNELS.index("distance"))
ROUNDING = tl.constexpr((8 * 2.0**-23) ** 2)  # of float32 kernel values, in a sum of their squares


@triton.jit
def _sigma(sigmas: tl.tensor, number: tl.tensor, item: tl.tensor) -> tl.tensor:
    """Returns a batch item's bandwidth, or NaN if it is not positive."""
    sigma = tl.cast(number, tl.float32)
    if sigmas is not None:
        sigma = tl.load(sigmas + item)
    return tl.where(sigma > 0, sigma, float("nan"))


@triton.jit
def _profile(
    squared: tl.tensor, sigma: tl.tensor, KERNEL: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Returns a kernel's value, and its slope in the squared distance."""
    if KERNEL == RBF:
        value = tl.exp(squared * (-0.5 / (sigma * sigma)))
        slope = value * (-0.5 / (sigma * sigma))
    elif KERNEL == LAPLACE:
        value = tl.exp(-tl.sqrt_rn(squared) / sigma)
        slope = value * (-0.5 / sigma) * inverse(tl.sqrt_rn(squared))
    elif KERNEL == IMQ:
        value = 1 / tl.sqrt_rn(1 + squared / (sigma * sigma))
        slope = value * value * value * (-0.5 / (sigma * sigma))
    elif KERNEL == LINEAR:
        value = -0.5 * squared
        slope = tl.zeros_like(squared) - 0.5
    elif KERNEL == DISTANCE:
        value = -tl.sqrt_rn(squared)
        slope = 0.5 * inverse(value)
    else:
        value = (squared == 0).to(tl.float32)
        slope = tl.zeros_like(squared)
    return value, slope


@triton.jit
def hsic_distances(
    x: tl.tensor, y: tl.tensor, kept: tl.tensor, squared: tl.tensor,
    batch: tl.int32, n: tl.int32, first: tl.int32, rows: tl.int32,
    x_width: tl.int32, y_width: tl.int32,
    WHOLE: tl.constexpr, BLOCK: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """Writes one tile of `squared`, and mirrors it if the stripe is the WHOLE matrix.

    A row that is not finite gets NaN on the diagonal, which `hsic_sums` passes on to the value.
    """
    item, row, column = program_tile(rows, n, BLOCK)
    if WHOLE:  # noqa: SIM102 (only the outer test is settled at compile time)
        if column > row:
            return
    side = tl.program_id(1)
    width = tl.where(side == 0, x_width, y_width)
    points = tl.where(side == 0, x, y) + item * n * width
    local = row + tl.arange(0, BLOCK)
    i = first + local
    j = column + tl.arange(0, BLOCK)
    i_real = kept_rows(kept, item, i, n) & (local < rows)
    j_real = kept_rows(kept, item, j, n)
    real = i_real[:, None] & j_real[None, :]
    apart = i[:, None] != j[None, :]
    tile = squared_tile(points, points, i, j, i_real, j_real, real & apart, width, BLOCK, DEPTH)
    tile = tl.where(real, tl.where(apart, tile, tile * 0), 0.0)

    squared += (side * batch + item) * rows * n
    inside = (local < rows)[:, None] & (j < n)[None, :]
    if WHOLE:
        tl.store(squared + j[None, :] * n + i[:, None], tile, inside & (i[:, None] > j[None, :]))
        inside &= i[:, None] >= j[None, :]
    tl.store(squared + local[:, None] * n + j[None, :], tile, inside)


@triton.jit
def hsic_sums(
    squared: tl.tensor, kept: tl.tensor, sums: tl.tensor,
    x_sigmas: tl.tensor, x_number: tl.float32, y_sigmas: tl.tensor, y_number: tl.float32,
    batch: tl.int32, n: tl.int32, first: tl.int32, rows: tl.int32,
    X_KERNEL: tl.constexpr, Y_KERNEL: tl.constexpr, UNBIASED: tl.constexpr,
    BLOCK: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Writes (batch, 5, n), in float64: each row's sums of K, L, K * L, K * K and L * L."""
    item, row, _column = program_tile(rows, 1, BLOCK)
    local = row + tl.arange(0, BLOCK)
    i = first + local
    i_real = kept_rows(kept, item, i, n) & (local < rows)
    x_sigma = _sigma(x_sigmas, x_number, item)
    y_sigma = _sigma(y_sigmas, y_number, item)
    k_sum = tl.zeros((BLOCK, COLUMNS), tl.float64)
    l_sum = tl.zeros((BLOCK, COLUMNS), tl.float64)
    cross = tl.zeros((BLOCK, COLUMNS), tl.float64)
    k_self = tl.zeros((BLOCK, COLUMNS), tl.float64)
    l_self = tl.zeros((BLOCK, COLUMNS), tl.float64)
    for column in range(0, n, COLUMNS):
        j = column + tl.arange(0, COLUMNS)
        counted = i_real[:, None] & kept_rows(kept, item, j, n)[None, :]
        pair = local[:, None] * n + j[None, :]
        x_squared = tl.load(squared + item * rows * n + pair, counted, 0.0)
        y_squared = tl.load(squared + (batch + item) * rows * n + pair, counted, 0.0)
        diagonal = i[:, None] == j[None, :]
        if UNBIASED:
            counted &= ~diagonal
        k_tile, _k_slope = _profile(x_squared, x_sigma, X_KERNEL)
        l_tile, _l_slope = _profile(y_squared, y_sigma, Y_KERNEL)
        k_wide = tl.where(counted, k_tile, 0.0).to(tl.float64)
        l_wide = tl.where(counted, l_tile, 0.0).to(tl.float64)
        k_sum += k_wide
        l_sum += l_wide
        cross += k_wide * l_wide + tl.where(diagonal, x_squared + y_squared, 0.0)
        k_self += k_wide * k_wide
        l_self += l_wide * l_wide
    cells = sums + item * 5 * n + i
    tl.store(cells, tl.sum(k_sum, 1), local < rows)
    tl.store(cells + n, tl.sum(l_sum, 1), local < rows)
    tl.store(cells + 2 * n, tl.sum(cross, 1), local < rows)
    tl.store(cells + 3 * n, tl.sum(k_self, 1), local < rows)
    tl.store(cells + 4 * n, tl.sum(l_self, 1), local < rows)


@triton.jit
def hsic_statistic(
    sums: tl.tensor, kept: tl.tensor, value: tl.tensor, offsets: tl.tensor, factors: tl.tensor,
    n: tl.int32, UNBIASED: tl.constexpr, NORMALIZE: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Writes HSIC to `value`, as `_formulas.finish` computes it, and what its gradient needs.

    `offsets` is (batch, 2, n). `factors` is (batch, 3): the cross weight, then the self weights.
    """
    item = tl.program_id(0).to(tl.int64)
    sums += item * 5 * n
    count = tl.zeros((), tl.float64)
    # Every sum starts from the same float64 zero.
    k_total = count
    l_total = count
    cross = count
    k_trace = count
    l_trace = count
    kl_rows = count
    kk_rows = count
    ll_rows = count
    for row in range(0, n, BLOCK):
        i = row + tl.arange(0, BLOCK)
        k_sum = tl.load(sums + i, i < n, 0.0)
        l_sum = tl.load(sums + n + i, i < n, 0.0)
        count += tl.sum(kept_rows(kept, item, i, n).to(tl.float64))
        k_total += tl.sum(k_sum)
        l_total += tl.sum(l_sum)
        kl_rows += tl.sum(k_sum * l_sum)
        kk_rows += tl.sum(k_sum * k_sum)
        ll_rows += tl.sum(l_sum * l_sum)
        cross += tl.sum(tl.load(sums + 2 * n + i, i < n, 0.0))
        k_trace += tl.sum(tl.load(sums + 3 * n + i, i < n, 0.0))
        l_trace += tl.sum(tl.load(sums + 4 * n + i, i < n, 0.0))

    # UNBIASED is 0 or 1, so these lines serve both forms.
    usable = count >= 1 + 3 * UNBIASED
    count = tl.where(usable, count, 4.0)
    per_row = 1 / (count - 2 * UNBIASED)
    per_pair = per_row / (count - 1 * UNBIASED)
    cross += per_pair * k_total * l_total - 2 * per_row * kl_rows
    scale = tl.where(usable, 1 / (count * (count - 3 * UNBIASED)), 0.0)
    k_weight = 0 * count
    l_weight = 0 * count
    if NORMALIZE:
        k_self = k_trace + per_pair * k_total * k_total - 2 * per_row * kk_rows
        l_self = l_trace + per_pair * l_total * l_total - 2 * per_row * ll_rows
        usable &= ~((k_self <= ROUNDING * k_trace) | (l_self <= ROUNDING * l_trace))
        k_self = tl.where(usable, k_self, 1.0)
        l_self = tl.where(usable, l_self, 1.0)
        scale = tl.where(usable, 1 / tl.sqrt(k_self * l_self), 0.0)
        k_weight = -4 * cross * scale / k_self
        l_weight = -4 * cross * scale / l_self
    tl.store(value + item, (cross * scale).to(tl.float32))
    tl.store(factors + 3 * item, (4 * scale).to(tl.float32))
    tl.store(factors + 3 * item + 1, k_weight.to(tl.float32))
    tl.store(factors + 3 * item + 2, l_weight.to(tl.float32))
    for row in range(0, 2 * n, BLOCK):
        i = row + tl.arange(0, BLOCK)
        centre = per_pair * tl.where(i < n, k_total, l_total) / 2
        offset = per_row * tl.load(sums + i, i < 2 * n, 0.0) - centre
        tl.store(offsets + item * 2 * n + i, offset.to(tl.float32), i < 2 * n)


@triton.jit
def hsic_gradients(
    x: tl.tensor, y: tl.tensor, kept: tl.tensor, squared: tl.tensor,
    offsets: tl.tensor, factors: tl.tensor, x_grad: tl.tensor, y_grad: tl.tensor,
    sigma_grads: tl.tensor,
    x_sigmas: tl.tensor, x_number: tl.float32, y_sigmas: tl.tensor, y_number: tl.float32,
    batch: tl.int32, n: tl.int32, first: tl.int32, rows: tl.int32,
    x_width: tl.int32, y_width: tl.int32, x_wanted: tl.int32,
    X_KERNEL: tl.constexpr, Y_KERNEL: tl.constexpr, BLOCK: tl.constexpr, FEATURES: tl.constexpr,
) -> None:  # fmt: skip
    """Writes a block of rows and features, of x's gradient and then of y's.

    `sigma_grads` is None, or (2, batch, n) for each row's part of the bandwidths' gradients.
    """
    item, row, _column = program_tile(rows, 1, BLOCK)
    x_blocks = x_wanted * tl.cdiv(x_width, FEATURES)
    is_x = tl.program_id(1) < x_blocks
    start = (tl.program_id(1) - tl.where(is_x, 0, x_blocks)) * FEATURES
    width = tl.where(is_x, x_width, y_width)
    points = tl.where(is_x, x, y) + item * n * width
    local = row + tl.arange(0, BLOCK)
    i = first + local
    i_real = kept_rows(kept, item, i, n) & (local < rows)
    x_sigma = _sigma(x_sigmas, x_number, item)
    y_sigma = _sigma(y_sigmas, y_number, item)
    offsets += item * 2 * n
    k_offsets = tl.load(offsets + i, i_real, 0.0)[:, None]
    l_offsets = tl.load(offsets + n + i, i_real, 0.0)[:, None]
    k_factor = tl.load(factors + 3 * item + tl.where(is_x, 1, 0))
    l_factor = tl.load(factors + 3 * item + tl.where(is_x, 0, 2))

    total = tl.zeros((BLOCK, FEATURES), tl.float32)
    sigma_grad = tl.zeros((BLOCK,), tl.float32)
    for column in range(0, n, BLOCK):
        j = (column + tl.arange(0, BLOCK)).to(tl.int64)
        j_real = kept_rows(kept, item, j, n)
        counted = i_real[:, None] & j_real[None, :]
        pair = local[:, None] * n + j[None, :]
        x_squared = tl.load(squared + item * rows * n + pair, counted, 0.0)
        y_squared = tl.load(squared + (batch + item) * rows * n + pair, counted, 0.0)
        k_tile, k_slope = _profile(x_squared, x_sigma, X_KERNEL)
        l_tile, l_slope = _profile(y_squared, y_sigma, Y_KERNEL)
        k_tile -= k_offsets + tl.load(offsets + j, j_real, 0.0)[None, :]
        l_tile -= l_offsets + tl.load(offsets + n + j, j_real, 0.0)[None, :]
        weights = tl.where(is_x, k_slope, l_slope) * (k_factor * k_tile + l_factor * l_tile)
        tile = tl.where(is_x, x_squared, y_squared)
        total += weighted_differences(
            points, points, i, j, i_real, j_real, weights, tile, start, width, FEATURES
        )
        if sigma_grads is not None:
            sigma_grad += tl.sum(tl.where(counted, weights * tile, 0.0), 1)

    features = start + tl.arange(0, FEATURES)
    cells = tl.where(is_x, x_grad, y_grad) + (item * n + i[:, None]) * width + features[None, :]
    inside = (local < rows)[:, None] & (features < width)[None, :]
    tl.store(cells, tl.where(i_real[:, None], total, 0.0), inside)
    if sigma_grads is not None:
        sigma_grads += (tl.where(is_x, 0, batch) + item) * n
        sigma_grad /= -2 * tl.where(is_x, x_sigma, y_sigma)
        tl.store(sigma_grads + i, sigma_grad, local < tl.where(start == 0, rows, 0))
