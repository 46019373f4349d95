"""The median rule in one Triton launch, as `Backend.median` defines it, and its gradient."""

from __future__ import annotations

import triton
import triton.language as tl

from arpo.kernels import _spec
from arpo.kernels._triton_pairs import kept_rows

# Non-negative floats sort as their bits do.
INFINITY_BITS = tl.constexpr(0x7F800000)
PER_DISTANCE = tl.constexpr(_spec.SIGMA_PER_DISTANCE)
SMALLEST_SIGMA = tl.constexpr(_spec.SMALLEST_SIGMA)


@triton.jit
def _tile_bits(
    squared: tl.tensor, kept: tl.tensor, item: tl.tensor, n: tl.tensor, i: tl.tensor, j: tl.tensor
) -> tl.tensor:
    """Returns the bits of a tile of squared distances, with infinity where a pair is left out."""
    counted = kept_rows(kept, item, i, n)[:, None] & kept_rows(kept, item, j, n)[None, :]
    counted &= i[:, None] > j[None, :]
    tile = tl.load(squared + i[:, None] * n + j[None, :], counted, 0.0)
    return tl.where(counted, tile.to(tl.int32, bitcast=True) & 0x7FFFFFFF, INFINITY_BITS)


@triton.jit
def _locate(
    squared: tl.tensor, kept: tl.tensor, item: tl.tensor, n: tl.tensor,
    lower: tl.tensor, upper: tl.tensor, BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """Returns row * n + column of a pair with the bits `lower`, and of one with `upper`."""
    lower_place = tl.zeros((BLOCK, BLOCK), tl.int32)
    upper_place = tl.zeros((BLOCK, BLOCK), tl.int32)
    for row in range(0, n, BLOCK):
        i = row + tl.arange(0, BLOCK)
        for column in range(0, row + 1, BLOCK):
            j = column + tl.arange(0, BLOCK)
            bits = _tile_bits(squared, kept, item, n, i, j)
            place = tl.where(bits < INFINITY_BITS, i[:, None] * n + j[None, :], 0)
            lower_place = tl.where(bits == lower, place, lower_place)
            upper_place = tl.where(bits == upper, place, upper_place)
    return tl.max(lower_place), tl.max(upper_place)


@triton.jit
def _survey(
    squared: tl.tensor, kept: tl.tensor, item: tl.tensor, n: tl.tensor,
    first: tl.tensor, second: tl.tensor, third: tl.tensor, BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    """Returns how many pairs lie below each of three limits, then the least pair from `first` up.

    The limits and the least pair are squared distances, as the bits of a float32.
    """
    below_first = tl.zeros((BLOCK, BLOCK), tl.int32)
    below_second = tl.zeros((BLOCK, BLOCK), tl.int32)
    below_third = tl.zeros((BLOCK, BLOCK), tl.int32)
    least = tl.full((BLOCK, BLOCK), INFINITY_BITS, tl.int32)
    for row in range(0, n, BLOCK):
        i = row + tl.arange(0, BLOCK)
        for column in range(0, row + 1, BLOCK):
            j = column + tl.arange(0, BLOCK)
            bits = _tile_bits(squared, kept, item, n, i, j)
            below_first += (bits < first).to(tl.int32)
            below_second += (bits < second).to(tl.int32)
            below_third += (bits < third).to(tl.int32)
            least = tl.where(bits < first, least, tl.minimum(least, bits))
    return tl.sum(below_first), tl.sum(below_second), tl.sum(below_third), tl.min(least)


@triton.jit
def medians(
    squared: tl.tensor, kept: tl.tensor, sigmas: tl.tensor, pairs: tl.tensor,
    batch: tl.int32, n: tl.int32, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Writes `sigmas` (sides, batch) and `pairs` (sides, batch, 2, 2), as `Median` holds them.

    `squared` is (sides, batch, n, n). The kernel searches for the bits of the median, from the
    top. Each pass over the pairs settles two.
    """
    program = tl.program_id(0).to(tl.int64)
    item = program % batch
    squared += program * n * n
    zeros, count, _count, _least = _survey(squared, kept, item, n, 1, INFINITY_BITS, 0, BLOCK)
    skipped = tl.where(2 * zeros >= count, zeros, 0)
    rank = skipped + (count - skipped - 1) // 2

    lower = tl.zeros((), tl.int32)
    for step in range(16):
        unit = tl.full((), 1, tl.int32) << tl.maximum(29 - 2 * step, 0)  # 31 bits in all
        below_1, below_2, below_3, _next = _survey(
            squared, kept, item, n, lower + unit, lower + 2 * unit, lower + 3 * unit, BLOCK
        )
        lower += unit * ((below_1 <= rank).to(tl.int32) + (below_2 <= rank) + (below_3 <= rank))
    # The median is the mean of two middle values, which are one value for an odd count.
    up_to, _second, _third, following = _survey(squared, kept, item, n, lower + 1, 0, 0, BLOCK)
    upper = tl.where(up_to > skipped + (count - skipped) // 2, lower, following)

    total = tl.sqrt_rn(lower.to(tl.float32, bitcast=True))
    total += tl.sqrt_rn(upper.to(tl.float32, bitcast=True))
    sigma = tl.maximum(total * (PER_DISTANCE / 2), SMALLEST_SIGMA)
    tl.store(sigmas + program, tl.where(count > skipped, sigma, 1.0))

    lower_place, upper_place = _locate(squared, kept, item, n, lower, upper, BLOCK)
    slots = tl.arange(0, 4)
    place = tl.where(slots < 2, lower_place, upper_place)
    rows = tl.where(slots % 2 == 0, place // n, place % n)
    varies = (count > skipped) & (sigma > SMALLEST_SIGMA)
    tl.store(pairs + 4 * program + slots, tl.where(varies, rows, 0).to(tl.int64))


@triton.jit
def median_gradients(
    x: tl.tensor, y: tl.tensor, x_grad: tl.tensor, y_grad: tl.tensor,
    pairs: tl.tensor, sigma_grads: tl.tensor,
    batch: tl.int32, n: tl.int32, x_width: tl.int32, y_width: tl.int32, x_wanted: tl.int32,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Adds a median bandwidth's gradient to the rows of its two middle distances.

    `pairs` is (2, batch, 2, 2), and `sigma_grads` (2, batch, n) holds each row's part.
    """
    item = tl.program_id(0).to(tl.int64)
    is_x = tl.program_id(1) < x_wanted
    width = tl.where(is_x, x_width, y_width)
    points = tl.where(is_x, x, y) + item * n * width
    grad = tl.where(is_x, x_grad, y_grad) + item * n * width
    program = tl.where(is_x, 0, batch) + item
    lanes = tl.arange(0, BLOCK)

    parts = tl.zeros((BLOCK,), tl.float32)
    for row in range(0, n, BLOCK):
        parts += tl.load(sigma_grads + program * n + row + lanes, row + lanes < n, 0.0)
    per_length = tl.sum(parts) * (PER_DISTANCE / 2)

    for middle in range(2):
        first = tl.load(pairs + 4 * program + 2 * middle) * width
        second = tl.load(pairs + 4 * program + 2 * middle + 1) * width
        features = tl.where(first == second, 0, width)  # none where the bandwidth is a constant
        squares = tl.zeros((BLOCK,), tl.float32)
        for start in range(0, width, BLOCK):
            k = start + lanes
            inside = k < features
            gap = tl.load(points + first + k, inside, 0.0) - tl.load(
                points + second + k, inside, 0.0
            )
            squares += gap * gap
        squared = tl.sum(squares)
        weight = per_length / tl.sqrt_rn(tl.where(squared > 0, squared, 1.0))
        for start in range(0, width, BLOCK):
            k = start + lanes
            inside = k < features
            gap = tl.load(points + first + k, inside, 0.0) - tl.load(
                points + second + k, inside, 0.0
            )
            tl.store(grad + first + k, tl.load(grad + first + k, inside) + weight * gap, inside)
            tl.store(grad + second + k, tl.load(grad + second + k, inside) - weight * gap, inside)
        tl.debug_barrier()  # the two pairs may share a row
