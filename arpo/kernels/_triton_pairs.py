"""Triton kernels for distances and their gradient, and the tiles that HSIC's kernels share.

They follow csrc/points.h: products of centred rows, and differences of the original values for
a tile that holds a near pair. A tile is centred on its own first row, which needs no pass over the
data. Products are 3xTF32, as plain TF32 keeps only 10 bits.

Throughout, `i` and `j` index a tile's rows and columns. A row is "real" if it lies within the
input and passes the mask.
"""

from __future__ import annotations

import triton
import triton.language as tl

from arpo.kernels import _spec

NEAR = tl.constexpr(_spec.NEAR)
NARROW = tl.constexpr(8)  # up to this width, differences are used from the start


@triton.jit
def kept_rows(kept: tl.tensor, item: tl.tensor, rows: tl.tensor, n: tl.tensor) -> tl.tensor:
    """Returns which of a batch item's rows exist, and pass its mask if it has one."""
    real = rows < n
    if kept is not None:
        real = tl.load(kept + item * n + rows, real, 0) != 0
    return real


@triton.jit
def _first_real(rows: tl.tensor, real: tl.tensor) -> tl.tensor:
    """Returns the index of the first real row, or 0 if none is real."""
    return tl.min(tl.where(real, rows, tl.max(tl.where(real, rows, 0))))


@triton.jit
def _centred(
    points: tl.tensor, origin: tl.tensor, rows: tl.tensor, real: tl.tensor, features: tl.tensor,
    width: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """Loads a block of rows and features, less the row at `origin`. Padding is 0."""
    inside = real[:, None] & (features < width)[None, :]
    values = tl.load(points + rows[:, None] * width + features[None, :], inside, 0.0)
    centre = tl.load(origin + features, features < width, 0.0)
    return tl.where(inside, values - centre[None, :], 0.0)


@triton.jit
def _gaps(
    x: tl.tensor, y: tl.tensor, i: tl.tensor, j: tl.tensor, i_real: tl.tensor, j_real: tl.tensor,
    feature: tl.tensor, width: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """Returns x_i - y_j in one feature, for each pair of a tile."""
    left = tl.load(x + i * width + feature, i_real, 0.0)
    right = tl.load(y + j * width + feature, j_real, 0.0)
    return left[:, None] - right[None, :]


@triton.jit
def _holds_near_pair(squared: tl.tensor, scale: tl.tensor, counted: tl.tensor) -> tl.tensor:
    # NaN and overflow count as near, which keeps them to the rows that caused them.
    return tl.max(tl.where(squared - NEAR * scale > 0, 0, counted.to(tl.int32))) > 0


@triton.jit
def inverse(values: tl.tensor) -> tl.tensor:
    """Returns 1 / values, with 0 for 0."""
    return tl.where(values == 0, 0.0, 1 / tl.where(values == 0, 1.0, values))


@triton.jit
def squared_tile(
    x: tl.tensor, y: tl.tensor, i: tl.tensor, j: tl.tensor, i_real: tl.tensor, j_real: tl.tensor,
    counted: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr, DEPTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Returns a tile of squared distances, which are accurate for the `counted` pairs."""
    origin = x + _first_real(i, i_real) * width
    dots = tl.zeros((BLOCK, BLOCK), tl.float32)
    left_squares = tl.zeros((BLOCK, DEPTH), tl.float32)
    right_squares = tl.zeros((BLOCK, DEPTH), tl.float32)
    for start in range(0, width, DEPTH):
        features = start + tl.arange(0, DEPTH)
        left = _centred(x, origin, i, i_real, features, width)
        right = _centred(y, origin, j, j_real, features, width)
        dots += tl.dot(left, tl.trans(right), input_precision="tf32x3")
        left_squares += left * left
        right_squares += right * right
    scale = tl.sum(left_squares, 1)[:, None] + tl.sum(right_squares, 1)[None, :]
    squared = scale - 2 * dots
    if _holds_near_pair(squared, scale, counted) | (width <= NARROW):
        squared = tl.zeros((BLOCK, BLOCK), tl.float32)
        for feature in range(0, width):
            gaps = _gaps(x, y, i, j, i_real, j_real, feature, width)
            squared += gaps * gaps
    return squared


@triton.jit
def weighted_differences(
    x: tl.tensor, y: tl.tensor, i: tl.tensor, j: tl.tensor, i_real: tl.tensor, j_real: tl.tensor,
    weights: tl.tensor, squared: tl.tensor, start: tl.tensor, width: tl.tensor,
    FEATURES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Returns the sum over j of weights[i, j] * (x_i - y_j), in the features from `start`."""
    features = start + tl.arange(0, FEATURES)
    origin = x + _first_real(i, i_real) * width
    left = _centred(x, origin, i, i_real, features, width)
    right = _centred(y, origin, j, j_real, features, width)
    weights = tl.where(squared == 0, 0.0, weights)
    scale = tl.sum(left * left, 1)[:, None] + tl.sum(right * right, 1)[None, :]
    scale *= tl.cdiv(width, FEATURES)  # as if the other features were like these
    change = tl.sum(weights, 1)[:, None] * left - tl.dot(weights, right, input_precision="tf32x3")
    if _holds_near_pair(squared, scale, squared != 0) | (width <= NARROW):
        for feature in range(start, tl.minimum(start + FEATURES, width)):
            column = tl.sum(weights * _gaps(x, y, i, j, i_real, j_real, feature, width), 1)
            change = tl.where((features == feature)[None, :], column[:, None], change)
    return change


@triton.jit
def program_tile(
    n: tl.tensor, m: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Returns this program's batch item, and the first row and column of its tile of n x m."""
    program = tl.program_id(0).to(tl.int64)
    stripe = program // tl.cdiv(m, BLOCK)
    column = program % tl.cdiv(m, BLOCK) * BLOCK
    return stripe // tl.cdiv(n, BLOCK), stripe % tl.cdiv(n, BLOCK) * BLOCK, column


@triton.jit
def distances(
    x: tl.tensor, y: tl.tensor, out: tl.tensor, n: tl.int32, m: tl.int32, width: tl.int32,
    SQUARED: tl.constexpr, SAME: tl.constexpr, BLOCK: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """Writes one tile of `out`. If x and y are the SAME, it is mirrored, for exact symmetry."""
    item, row, column = program_tile(n, m, BLOCK)
    if SAME:  # noqa: SIM102 (only the outer test is settled at compile time)
        if column > row:
            return
    i = row + tl.arange(0, BLOCK)
    j = column + tl.arange(0, BLOCK)
    inside = (i < n)[:, None] & (j < m)[None, :]
    counted = inside
    if SAME:
        counted = inside & (i[:, None] > j[None, :])
        inside = inside & (i[:, None] >= j[None, :])
    x += item * n * width
    y += item * m * width
    out += item * n * m
    tile = squared_tile(x, y, i, j, i < n, j < m, counted, width, BLOCK, DEPTH)
    tile = tl.where(counted, tile, 0.0)
    if not SQUARED:
        tile = tl.sqrt_rn(tile)
    tl.store(out + i[:, None] * m + j[None, :], tile, inside)
    if SAME:
        tl.store(out + j[None, :] * m + i[:, None], tile, counted)


@triton.jit
def distance_gradients(
    x: tl.tensor, y: tl.tensor, upstream: tl.tensor, values: tl.tensor, grad: tl.tensor,
    upstream_item: tl.int64, upstream_row: tl.int64, upstream_column: tl.int64,
    values_row: tl.int64, values_column: tl.int64,
    batch: tl.int32, n: tl.int32, m: tl.int32, width: tl.int32,
    SQUARED: tl.constexpr, SAME: tl.constexpr, BLOCK: tl.constexpr, FEATURES: tl.constexpr,
) -> None:  # fmt: skip
    """Writes x's gradient as (splits, batch, n, width), for the caller to sum over the splits.

    `values` are the distances. The five arguments after `grad` are strides.
    """
    item, row, _column = program_tile(n, 1, BLOCK)
    i = row + tl.arange(0, BLOCK)
    start = tl.program_id(1) * FEATURES
    x += item * n * width
    y += item * m * width
    upstream += item * upstream_item
    values += item * n * m
    total = tl.zeros((BLOCK, FEATURES), tl.float32)
    for column in range(tl.program_id(2) * BLOCK, m, tl.num_programs(2) * BLOCK):
        j = (column + tl.arange(0, BLOCK)).to(tl.int64)
        down = i[:, None]
        across = j[None, :]
        inside = (down < n) & (across < m)
        weights = tl.load(upstream + down * upstream_row + across * upstream_column, inside, 0.0)
        if SAME:
            weights += tl.load(
                upstream + across * upstream_row + down * upstream_column, inside, 0.0
            )
        tile = tl.load(values + down * values_row + across * values_column, inside, 0.0)
        if SQUARED:
            weights *= 2
        else:
            weights *= inverse(tile)
            tile *= tile
        total += weighted_differences(
            x, y, i, j, i < n, j < m, weights, tile, start, width, FEATURES
        )
    features = start + tl.arange(0, FEATURES)
    grad += (tl.program_id(2).to(tl.int64) * batch + item) * n * width
    cells = grad + i[:, None] * width + features[None, :]
    tl.store(cells, total, (i < n)[:, None] & (features < width)[None, :])
