"""The maths that the tiled and the plain PyTorch paths share. docs/kernels.md derives it."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor

from arpo.kernels._spec import SIGMA_PER_DISTANCE, SMALLEST_SIGMA, HsicOptions, Median

# Apple's MPS lacks float64, and so do some other accelerators.
_DEVICES_WITH_FLOAT64 = ("cpu", "cuda", "meta")


def widest_dtype(x: Tensor) -> torch.dtype:
    """Returns the most precise floating dtype that x's device has."""
    return torch.float64 if x.device.type in _DEVICES_WITH_FLOAT64 else torch.float32


def in_float64(x: Tensor) -> Tensor:
    """Returns x in float64: on the same device if that has float64, and otherwise on the CPU."""
    return x.double() if x.device.type in _DEVICES_WITH_FLOAT64 else x.cpu().double()


def cast_like(x: Tensor, other: Tensor) -> Tensor:
    """Returns x in the dtype and on the device of `other`, which undoes `in_float64`.

    It takes two steps, so that the gradient is not widened on a device that lacks float64.
    """
    return x.to(other.dtype).to(other.device)


def without_autocast(x: Tensor) -> AbstractContextManager[object]:
    """Returns a context in which float32 products on x's device stay in float32."""
    if not torch.amp.is_autocast_available(x.device.type):
        return nullcontext()
    return torch.autocast(x.device.type, enabled=False)


def safe_sqrt(squared: Tensor) -> Tensor:
    """Returns the square root, with a gradient of 0 at 0."""
    zero = squared == 0
    return squared.masked_fill(zero, 1).sqrt().masked_fill(zero, 0)


def profile(kernel: str, squared: Tensor, sigma: Tensor) -> Tensor:
    """Returns a kernel's value at a squared distance, up to terms that centring removes."""
    if kernel == "rbf":
        return torch.exp(squared * (-0.5 / sigma**2))
    if kernel == "laplace":
        return torch.exp(-safe_sqrt(squared) / sigma)
    if kernel == "imq":
        return torch.rsqrt(1 + squared / sigma**2)
    if kernel == "linear":
        return -0.5 * squared
    if kernel == "distance":
        return -safe_sqrt(squared)
    return (squared == 0).to(squared.dtype)  # "label"


def slope(kernel: str, squared: Tensor, sigma: Tensor, value: Tensor) -> Tensor:
    """Returns the derivative of `profile` in the squared distance, given its `value`."""
    if kernel == "rbf":
        return value * (-0.5 / sigma**2)
    if kernel == "laplace":
        return (value * (-0.5 / sigma) * squared.rsqrt()).masked_fill(squared == 0, 0)
    if kernel == "imq":
        return value**3 * (-0.5 / sigma**2)
    if kernel == "distance":
        return (-0.5 * squared.rsqrt()).masked_fill(squared == 0, 0)
    return torch.full_like(squared, -0.5 if kernel == "linear" else 0)


class Side(NamedTuple):
    """One variable of an HSIC call, with its leading dimensions flattened into one."""

    rows: Tensor  # (b, n, d), zero where masked
    kernel: str
    sigma: Tensor  # (b,)
    # (b,): a typical kernel value, which is subtracted from all of them. HSIC is unchanged by
    # that, and its sums cancel less.
    typical: Tensor


def flat_mask(x: Tensor, mask: Tensor | None) -> Tensor:
    """Returns a (b, n) mask of the rows that count, with the leading dimensions flattened."""
    kept = x.new_ones(x.shape[:-1], dtype=torch.bool) if mask is None else mask
    return kept.reshape(-1, x.shape[-2])


def faults(x: Tensor, y: Tensor, mask: Tensor | None) -> Tensor:
    """Returns 0 for each batch item, or NaN for an item with a kept row that is not finite.

    A kernel that fades with distance would take an infinite row for a mere outlier.
    """
    rows = (x.detach() * 0).sum(-1) + (y.detach() * 0).sum(-1)
    if mask is not None:
        rows = rows.where(mask, 0)
    return rows.sum(-1)


def make_side(x: Tensor, kernel: str, sigma: Tensor | float, kept: Tensor) -> Side:
    rows = torch.where(kept[..., None], x.reshape(-1, *x.shape[-2:]), 0)
    count = kept.sum(-1).clamp_min(1)
    centre = rows.detach().sum(-2, keepdim=True) / count[:, None, None]
    squared_norms = (rows.detach() - centre).square().sum(-1) * kept
    if isinstance(sigma, Tensor):
        sigma = torch.where(sigma > 0, sigma, torch.nan).reshape(-1)
    else:
        sigma = x.new_full(count.shape, sigma)
    mean_squared_distance = 2 * squared_norms.sum(-1) / count
    return Side(rows, kernel, sigma, profile(kernel, mean_squared_distance, sigma.detach()))


class Statistic(NamedTuple):
    """HSIC, and what its gradient needs.

    With K and L centred as `value - offsets[i] - offsets[j]`, the weight of the pair (i, j) in
    x's gradient is `slope * (cross_weight * L + self_weights[0] * K)`, and likewise in y's.
    """

    value: Tensor  # (b,)
    offsets: Tensor  # (2, b, n)
    cross_weight: Tensor  # (b,)
    self_weights: Tensor  # (2, b)


def finish(
    row_sums: Tensor, traces: Tensor, sides: tuple[Side, Side], kept: Tensor, options: HsicOptions
) -> Statistic:
    """Returns HSIC from sums over the off-diagonal pairs. It works in the dtype of the sums.

    Args:
        row_sums: (2, b, n), of the Gram matrices K and L, each less its typical value.
        traces: (3, b): the sums of K * L, K * K and L * L.
        sides: x and y.
        kept: (b, n), True for the rows that count.
        options: Which form of HSIC to return.
    """
    dtype = sides[0].rows.dtype
    wide = row_sums.dtype
    count = kept.sum(-1).to(wide)
    fewest = 4 if options.unbiased else 1
    usable = count >= fewest
    n = count.clamp_min(fewest)
    typical = torch.stack([side.typical for side in sides]).to(wide)

    if options.unbiased:
        per_row = 1 / (n - 2)
        per_pair = per_row / (n - 1)
        divisor = n * (n - 3)
    else:
        per_row = 1 / n
        per_pair = per_row / n
        divisor = n * n
        # The biased form counts the diagonal too.
        at_zero = [
            profile(side.kernel, torch.zeros_like(side.typical), side.sigma) for side in sides
        ]
        diagonal = torch.stack(at_zero).to(wide) - typical
        row_sums = row_sums + diagonal[..., None] * kept
        traces = traces + n * products(diagonal)

    totals = row_sums.sum(-1)
    centred = traces - 2 * per_row * products(row_sums).sum(-1) + per_pair * products(totals)
    offsets = per_row[:, None] * row_sums - ((per_pair * totals - typical) / 2)[..., None]
    cross_trace = centred[0]
    self_traces = centred[1:]

    if options.normalize:
        rounding = 8 * torch.finfo(dtype).eps
        is_constant = self_traces <= rounding * traces[1:] + (rounding * typical * n) ** 2
        usable = usable & ~is_constant.any(0)
        self_traces = torch.where(usable, self_traces, 1)
        scale = usable * self_traces.rsqrt().prod(0)
        self_weights = -4 * cross_trace * scale / self_traces
    else:
        scale = usable / divisor
        self_weights = torch.zeros_like(self_traces)
    return Statistic(
        value=(cross_trace * scale).to(dtype),
        offsets=offsets.to(dtype),
        cross_weight=(4 * scale).to(dtype),
        self_weights=self_weights.to(dtype),
    )


def products(stacked: Tensor) -> Tensor:
    """Returns K * L, K * K and L * L, stacked, from K and L stacked."""
    of_x, of_y = stacked
    return torch.stack([of_x * of_y, of_x * of_x, of_y * of_y])


def median_of(distances: Tensor, mask: Tensor | None) -> Median:
    """Returns what `Backend.median` defines, from (..., n, n) distances."""
    *leading, n, _ = distances.shape
    if n < 2:
        no_pairs = distances.new_zeros((*leading, 2, 2), dtype=torch.long)
        return Median(distances.new_ones(leading), no_pairs)
    i, j = torch.tril_indices(n, n, -1, device=distances.device)
    lengths = distances[..., i, j]
    if mask is not None:
        lengths = torch.where(mask[..., i] & mask[..., j], lengths, torch.inf)
    count = lengths.isfinite().sum(-1)
    zeros = (lengths == 0).sum(-1)
    skipped = torch.where(2 * zeros >= count, zeros, 0)
    remaining = count - skipped
    ranks = torch.stack([(remaining - 1) // 2, remaining // 2], -1) + skipped[..., None]
    middle = lengths.argsort(-1).gather(-1, ranks.clamp(0, lengths.shape[-1] - 1))
    sigma = torch.where(remaining > 0, lengths.gather(-1, middle).mean(-1), 0) * SIGMA_PER_DISTANCE
    pairs = torch.stack([i[middle], j[middle]], -1) * (sigma > SMALLEST_SIGMA)[..., None, None]
    return Median(usable_sigma(sigma), pairs)


def pair_gaps(x: Tensor, pairs: Tensor) -> Tensor:
    """Returns the (..., 2, d) differences between the rows of each of `Median.pairs`."""
    first, second = pairs[..., None].expand(*pairs.shape, x.shape[-1]).unbind(-2)
    # A row that is paired with itself may be a masked one, which may hold NaN.
    return torch.where(first == second, 0, x.gather(-2, first) - x.gather(-2, second))


def usable_sigma(sigma: Tensor) -> Tensor:
    """Returns the bandwidth with 0 replaced by 1, and no smaller than float32 can work with."""
    return sigma.masked_fill(sigma == 0, 1).clamp_min(SMALLEST_SIGMA)
