"""The median rule in one Triton launch, as `Backend.median` defines it."""

from __future__ import annotations

import math

import triton
import triton.language as tl

from arpo.kernels import _spec
from arpo.kernels._triton_pairs import kept_rows

# Non-negative floats sort as their bits do.
INFINITY_BITS = tl.constexpr(0x7F800000)
PER_DISTANCE = tl.constexpr(1 / math.sqrt(math.log(2)))
SMALLEST_SIGMA = tl.constexpr(_spec.SMALLEST_SIGMA)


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
        i_real = kept_rows(kept, item, i, n)
        for column in range(0, row + 1, BLOCK):
            j = column + tl.arange(0, BLOCK)
            counted = i_real[:, None] & kept_rows(kept, item, j, n)[None, :]
            counted &= i[:, None] > j[None, :]
            tile = tl.load(squared + i[:, None] * n + j[None, :], counted, 0.0)
            bits = tl.where(counted, tile.to(tl.int32, bitcast=True) & 0x7FFFFFFF, INFINITY_BITS)
            below_first += (bits < first).to(tl.int32)
            below_second += (bits < second).to(tl.int32)
            below_third += (bits < third).to(tl.int32)
            least = tl.where(bits < first, least, tl.minimum(least, bits))
    return tl.sum(below_first), tl.sum(below_second), tl.sum(below_third), tl.min(least)


@triton.jit
def medians(
    squared: tl.tensor, kept: tl.tensor, sigmas: tl.tensor, batch: tl.int32, n: tl.int32,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Writes `sigmas` (sides, batch), from `squared` (sides, batch, n, n).

    It searches for the bits of the median, from the top. Each pass over the pairs settles two.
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
