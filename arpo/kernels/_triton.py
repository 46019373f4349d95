"""Triton kernels. Each program holds one BLOCK x BLOCK tile of pairs, in registers.

They follow csrc/points.h: products of centred rows, and differences of the original values for
a tile that holds a near pair. Products are 3xTF32, as plain TF32 keeps only 10 bits.
"""

from __future__ import annotations

import triton
import triton.language as tl

from arpo.kernels import _spec

NEAR = tl.constexpr(_spec.NEAR)
RBF, LAPLACE, IMQ, LINEAR, DISTANCE = (
    tl.constexpr(_spec.KERNELS.index(name))
    for name in ("rbf", "laplace", "imq", "linear", "distance")
)


@triton.jit
def _centred_rows(
    points: tl.tensor, centre: tl.tensor, rows: tl.tensor, real: tl.tensor, features: tl.tensor,
    width: tl.tensor,
) -> tl.tensor:  # fmt: skip
    inside = real[:, None] & (features < width)[None, :]
    values = tl.load(points + rows[:, None] * width + features[None, :], inside, 0.0)
    origin = tl.load(centre + features, features < width, 0.0)
    return tl.where(inside, values - origin[None, :], 0.0)


@triton.jit
def _gaps(
    x: tl.tensor, y: tl.tensor, i: tl.tensor, j: tl.tensor, i_real: tl.tensor, j_real: tl.tensor,
    feature: tl.tensor, width: tl.tensor,
) -> tl.tensor:  # fmt: skip
    left = tl.load(x + i * width + feature, i_real, 0.0)
    right = tl.load(y + j * width + feature, j_real, 0.0)
    return left[:, None] - right[None, :]


@triton.jit
def _outer_sum(
    left: tl.tensor, right: tl.tensor, i: tl.tensor, j: tl.tensor, i_real: tl.tensor,
    j_real: tl.tensor,
) -> tl.tensor:  # fmt: skip
    return tl.load(left + i, i_real, 0.0)[:, None] + tl.load(right + j, j_real, 0.0)[None, :]


@triton.jit
def _holds_near_pair(squared: tl.tensor, scale: tl.tensor, counted: tl.tensor) -> tl.tensor:
    # NaN and overflow count as near, which keeps them to the rows that caused them.
    return tl.max(tl.where(squared - NEAR * scale > 0, 0, counted.to(tl.int32))) > 0


@triton.jit
def _squared_tile(
    x: tl.tensor, x_norms: tl.tensor, y: tl.tensor, y_norms: tl.tensor, centre: tl.tensor,
    i: tl.tensor, j: tl.tensor, i_real: tl.tensor, j_real: tl.tensor, counted: tl.tensor,
    width: tl.tensor, BLOCK: tl.constexpr, DEPTH: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    dots = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, width, DEPTH):
        features = start + tl.arange(0, DEPTH)
        left = _centred_rows(x, centre, i, i_real, features, width)
        right = _centred_rows(y, centre, j, j_real, features, width)
        dots += tl.dot(left, tl.trans(right), input_precision="tf32x3")
    scale = _outer_sum(x_norms, y_norms, i, j, i_real, j_real)
    squared = scale - 2 * dots
    near = _holds_near_pair(squared, scale, counted) | (width <= 8)
    if near:
        squared = tl.zeros((BLOCK, BLOCK), tl.float32)
        for feature in range(0, width):
            gaps = _gaps(x, y, i, j, i_real, j_real, feature, width)
            squared += gaps * gaps
    return tl.where(counted, squared, 0.0), near


@triton.jit
def _pull(
    grad: tl.tensor, x: tl.tensor, y: tl.tensor, centre: tl.tensor, i: tl.tensor, j: tl.tensor,
    i_real: tl.tensor, j_real: tl.tensor, weights: tl.tensor, near: tl.tensor, width: tl.tensor,
    DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """Adds the sum over j of weights[i, j] * (x_i - y_j) to rows that only this program writes."""
    if near:
        for feature in range(0, width):
            change = tl.sum(weights * _gaps(x, y, i, j, i_real, j_real, feature, width), 1)
            cells = grad + i * width + feature
            tl.store(cells, tl.load(cells, i_real, 0.0) + change, i_real)
    else:
        totals = tl.sum(weights, 1)
        for start in range(0, width, DEPTH):
            features = start + tl.arange(0, DEPTH)
            left = _centred_rows(x, centre, i, i_real, features, width)
            right = _centred_rows(y, centre, j, j_real, features, width)
            changes = totals[:, None] * left - tl.dot(weights, right, input_precision="tf32x3")
            block = grad + i[:, None] * width + features[None, :]
            inside = i_real[:, None] & (features < width)[None, :]
            tl.store(block, tl.load(block, inside, 0.0) + changes, inside)
    # The two branches spread the rows over threads differently.
    tl.debug_barrier()


@triton.jit
def _profile(
    squared: tl.tensor, sigma: tl.tensor, KERNEL: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """A kernel's value, and its slope in the squared distance."""
    if KERNEL == RBF:
        value = tl.exp(squared * (-0.5 / (sigma * sigma)))
        slope = value * (-0.5 / (sigma * sigma))
    elif KERNEL == LAPLACE:
        value = tl.exp(-tl.sqrt_rn(squared) / sigma)
        slope = value * (-0.5 / sigma) * _inverse(tl.sqrt_rn(squared))
    elif KERNEL == IMQ:
        value = 1 / tl.sqrt_rn(1 + squared / (sigma * sigma))
        slope = value * value * value * (-0.5 / (sigma * sigma))
    elif KERNEL == LINEAR:
        value = -0.5 * squared
        slope = tl.zeros_like(squared) - 0.5
    elif KERNEL == DISTANCE:
        value = -tl.sqrt_rn(squared)
        slope = 0.5 * _inverse(value)
    else:
        value = (squared == 0).to(tl.float32)
        slope = tl.zeros_like(squared)
    return value, slope


@triton.jit
def _inverse(values: tl.tensor) -> tl.tensor:
    return tl.where(values == 0, 0.0, 1 / tl.where(values == 0, 1.0, values))


@triton.jit
def _my_rows(n: tl.tensor, BLOCK: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """This program's batch item, its rows counted through the whole batch, and which exist."""
    program = tl.program_id(0).to(tl.int64)
    item = program // tl.cdiv(n, BLOCK)
    rows = program % tl.cdiv(n, BLOCK) * BLOCK + tl.arange(0, BLOCK)
    return item, item * n + rows, rows < n


@triton.jit
def _kept_columns(
    kept: tl.tensor, item: tl.tensor, start: tl.tensor, n: tl.tensor, i: tl.tensor,
    i_real: tl.tensor, BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    columns = start + tl.arange(0, BLOCK)
    j = item * n + columns
    j_real = tl.load(kept + j, columns < n, 0) != 0
    return j, j_real, i_real[:, None] & j_real[None, :] & (i[:, None] != j[None, :])


@triton.jit
def hsic_sums(
    x: tl.tensor, x_centre: tl.tensor, x_norms: tl.tensor, x_sigma: tl.tensor,
    y: tl.tensor, y_centre: tl.tensor, y_norms: tl.tensor, y_sigma: tl.tensor,
    kept: tl.tensor, batch: tl.int32, n: tl.int32, x_width: tl.int32, y_width: tl.int32,
    x_typical: tl.tensor, y_typical: tl.tensor, out: tl.tensor,
    X_KERNEL: tl.constexpr, Y_KERNEL: tl.constexpr, BLOCK: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """Writes (splits, 5, batch, n): each row's sums of K, L, K * L, K * K and L * L."""
    item, i, exists = _my_rows(n, BLOCK)
    i_real = tl.load(kept + i, exists, 0) != 0
    x_centre += item * x_width
    y_centre += item * y_width
    k_sum = tl.zeros((BLOCK,), tl.float64)
    l_sum = tl.zeros((BLOCK,), tl.float64)
    cross = tl.zeros((BLOCK,), tl.float64)
    k_own = tl.zeros((BLOCK,), tl.float64)
    l_own = tl.zeros((BLOCK,), tl.float64)
    for start in range(tl.program_id(1) * BLOCK, n, tl.num_programs(1) * BLOCK):
        j, j_real, counted = _kept_columns(kept, item, start, n, i, i_real, BLOCK)
        x_squared, _x_near = _squared_tile(
            x, x_norms, x, x_norms, x_centre, i, j, i_real, j_real, counted, x_width, BLOCK, DEPTH
        )
        y_squared, _y_near = _squared_tile(
            y, y_norms, y, y_norms, y_centre, i, j, i_real, j_real, counted, y_width, BLOCK, DEPTH
        )
        k_tile, _k_slope = _profile(x_squared, tl.load(x_sigma + item), X_KERNEL)
        l_tile, _l_slope = _profile(y_squared, tl.load(y_sigma + item), Y_KERNEL)
        k_tile = tl.where(counted, k_tile - tl.load(x_typical + item), 0.0)
        l_tile = tl.where(counted, l_tile - tl.load(y_typical + item), 0.0)
        k_sum += tl.sum(k_tile, 1)
        l_sum += tl.sum(l_tile, 1)
        cross += tl.sum(k_tile * l_tile, 1)
        k_own += tl.sum(k_tile * k_tile, 1)
        l_own += tl.sum(l_tile * l_tile, 1)
    plane = tl.cast(batch, tl.int64) * n
    cells = out + tl.program_id(1) * 5 * plane + i
    tl.store(cells, k_sum, exists)
    tl.store(cells + plane, l_sum, exists)
    tl.store(cells + 2 * plane, cross, exists)
    tl.store(cells + 3 * plane, k_own, exists)
    tl.store(cells + 4 * plane, l_own, exists)


@triton.jit
def hsic_gradients(
    x: tl.tensor, x_centre: tl.tensor, x_norms: tl.tensor, x_sigma: tl.tensor,
    y: tl.tensor, y_centre: tl.tensor, y_norms: tl.tensor, y_sigma: tl.tensor,
    kept: tl.tensor, batch: tl.int32, n: tl.int32, x_width: tl.int32, y_width: tl.int32,
    offsets: tl.tensor, cross_weight: tl.tensor, own_weights: tl.tensor,
    x_grad: tl.tensor, y_grad: tl.tensor, stretch: tl.tensor,
    X_KERNEL: tl.constexpr, Y_KERNEL: tl.constexpr, X_WANTED: tl.constexpr, Y_WANTED: tl.constexpr,
    BLOCK: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """Adds to (splits, batch, n, width) gradients, and writes `stretch` (splits, 2, batch, n)."""
    item, i, exists = _my_rows(n, BLOCK)
    i_real = tl.load(kept + i, exists, 0) != 0
    plane = tl.cast(batch, tl.int64) * n
    x_centre += item * x_width
    y_centre += item * y_width
    x_grad += tl.program_id(1) * plane * x_width
    y_grad += tl.program_id(1) * plane * y_width
    cross = tl.load(cross_weight + item)
    x_own = tl.load(own_weights + item)
    y_own = tl.load(own_weights + batch + item)
    x_stretch = tl.zeros((BLOCK,), tl.float32)
    y_stretch = tl.zeros((BLOCK,), tl.float32)
    for start in range(tl.program_id(1) * BLOCK, n, tl.num_programs(1) * BLOCK):
        j, j_real, counted = _kept_columns(kept, item, start, n, i, i_real, BLOCK)
        x_squared, x_near = _squared_tile(
            x, x_norms, x, x_norms, x_centre, i, j, i_real, j_real, counted, x_width, BLOCK, DEPTH
        )
        y_squared, y_near = _squared_tile(
            y, y_norms, y, y_norms, y_centre, i, j, i_real, j_real, counted, y_width, BLOCK, DEPTH
        )
        k_tile, k_slope = _profile(x_squared, tl.load(x_sigma + item), X_KERNEL)
        l_tile, l_slope = _profile(y_squared, tl.load(y_sigma + item), Y_KERNEL)
        k_tile -= _outer_sum(offsets, offsets, i, j, i_real, j_real)
        l_tile -= _outer_sum(offsets + plane, offsets + plane, i, j, i_real, j_real)
        x_weights = tl.where(counted, k_slope * (cross * l_tile + x_own * k_tile), 0.0)
        y_weights = tl.where(counted, l_slope * (cross * k_tile + y_own * l_tile), 0.0)
        x_stretch += tl.sum(x_weights * x_squared, 1)
        y_stretch += tl.sum(y_weights * y_squared, 1)
        if X_WANTED:
            _pull(x_grad, x, x, x_centre, i, j, i_real, j_real, x_weights, x_near, x_width, DEPTH)
        if Y_WANTED:
            _pull(y_grad, y, y, y_centre, i, j, i_real, j_real, y_weights, y_near, y_width, DEPTH)
    cells = stretch + tl.program_id(1) * 2 * plane + i
    tl.store(cells, x_stretch, exists)
    tl.store(cells + plane, y_stretch, exists)


@triton.jit
def distances(
    x: tl.tensor, x_norms: tl.tensor, y: tl.tensor, y_norms: tl.tensor, centre: tl.tensor,
    out: tl.tensor, n: tl.int32, m: tl.int32, width: tl.int32,
    SQUARED: tl.constexpr, SAME: tl.constexpr, BLOCK: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """One tile. A set against itself writes each pair twice, which makes it exactly symmetric."""
    program = tl.program_id(0).to(tl.int64)
    column_block = program % tl.cdiv(m, BLOCK)
    row_block = program // tl.cdiv(m, BLOCK) % tl.cdiv(n, BLOCK)
    item = program // tl.cdiv(m, BLOCK) // tl.cdiv(n, BLOCK)
    if SAME:  # noqa: SIM102 (only the outer test is settled at compile time)
        if column_block > row_block:
            return
    rows = row_block * BLOCK + tl.arange(0, BLOCK)
    columns = column_block * BLOCK + tl.arange(0, BLOCK)
    i = item * n + rows
    j = item * m + columns
    inside = (rows < n)[:, None] & (columns < m)[None, :]
    counted = inside
    if SAME:
        counted = inside & (rows[:, None] > columns[None, :])
        inside = inside & (rows[:, None] >= columns[None, :])
    tile, _near = _squared_tile(
        x, x_norms, y, y_norms, centre + item * width, i, j, rows < n, columns < m, counted,
        width, BLOCK, DEPTH,
    )  # fmt: skip
    if not SQUARED:
        tile = tl.sqrt_rn(tile)
    tl.store(out + i[:, None] * m + columns[None, :], tile, inside)
    if SAME:
        tl.store(out + j[None, :] * m + rows[:, None], tile, counted)


@triton.jit
def distance_gradients(
    x: tl.tensor, x_norms: tl.tensor, y: tl.tensor, y_norms: tl.tensor, centre: tl.tensor,
    upstream: tl.tensor, values: tl.tensor, grad: tl.tensor,
    upstream_item: tl.int64, upstream_row: tl.int64, upstream_column: tl.int64,
    values_item: tl.int64, values_row: tl.int64, values_column: tl.int64,
    batch: tl.int32, n: tl.int32, m: tl.int32, width: tl.int32,
    SQUARED: tl.constexpr, BLOCK: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """Adds to x's gradient, as (splits, batch, n, width). The six after `grad` are strides."""
    item, i, i_real = _my_rows(n, BLOCK)
    rows = (i - item * n)[:, None]
    grad += tl.program_id(1).to(tl.int64) * batch * n * width
    for start in range(tl.program_id(1) * BLOCK, m, tl.num_programs(1) * BLOCK):
        columns = (start + tl.arange(0, BLOCK)).to(tl.int64)
        j = item * m + columns
        j_real = columns < m
        inside = i_real[:, None] & j_real[None, :]
        at = item * upstream_item + rows * upstream_row + columns[None, :] * upstream_column
        weights = tl.load(upstream + at, inside, 0.0)
        at = item * values_item + rows * values_row + columns[None, :] * values_column
        tile = tl.load(values + at, inside, 0.0)
        if SQUARED:
            weights = tl.where(tile == 0, 0.0, 2 * weights)
        else:
            weights *= _inverse(tile)
            tile *= tile
        scale = _outer_sum(x_norms, y_norms, i, j, i_real, j_real)
        near = _holds_near_pair(tile, scale, tile != 0) | (width <= 8)
        _pull(grad, x, y, centre + item * width, i, j, i_real, j_real, weights, near, width, DEPTH)
