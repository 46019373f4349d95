"""The maths that the tiled and the plain PyTorch paths share. docs/kernels.md derives it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from arpo.kernels._spec import SMALLEST_SIGMA, HsicOptions

# Apple's MPS lacks it, and so do some other accelerators.
_HAVE_FLOAT64 = ("cpu", "cuda", "meta")


def widest_dtype(x: Tensor) -> torch.dtype:
    return torch.float64 if x.device.type in _HAVE_FLOAT64 else torch.float32


def in_float64(x: Tensor) -> Tensor:
    """On its own device if that has float64, and otherwise on the CPU."""
    return x.double() if x.device.type in _HAVE_FLOAT64 else x.cpu().double()


def cast_like(x: Tensor, other: Tensor) -> Tensor:
    """Undoes `in_float64`. In two steps, so that the gradient is not widened on the device."""
    return x.to(other.dtype).to(other.device)


def safe_sqrt(squared: Tensor) -> Tensor:
    """A square root whose gradient at 0 is 0."""
    zero = squared == 0
    return squared.masked_fill(zero, 1).sqrt().masked_fill(zero, 0)


def profile(kernel: str, squared: Tensor, sigma: Tensor) -> Tensor:
    """A kernel's value at a squared distance, up to terms that centring removes."""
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
    return (squared == 0).to(squared.dtype)


def slope(kernel: str, squared: Tensor, sigma: Tensor, value: Tensor) -> Tensor:
    """The derivative of `profile` in the squared distance, given its `value`."""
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
    """One variable of an HSIC call, with a single batch dimension."""

    rows: Tensor  # (b, n, d), zero where masked
    centre: Tensor  # (b, 1, d)
    norms: Tensor  # (b, n), squared, about the centre
    kernel: str
    sigma: Tensor  # (b,)
    typical: Tensor  # (b,). Taken from every kernel value: HSIC ignores it, and sums cancel less.


def flat_mask(x: Tensor, mask: Tensor | None) -> Tensor:
    kept = x.new_ones(x.shape[:-1], dtype=torch.bool) if mask is None else mask
    return kept.reshape(-1, x.shape[-2])


def faults(x: Tensor, y: Tensor, mask: Tensor | None) -> Tensor:
    """0, or NaN for an item with a kept row that is not finite.

    A kernel that fades with distance would take an infinite row for a mere outlier.
    """
    rows = (x.detach() * 0).sum(-1) + (y.detach() * 0).sum(-1)
    return (rows if mask is None else rows.where(mask, 0)).sum(-1)


def make_side(x: Tensor, kernel: str, sigma: Tensor | float, kept: Tensor) -> Side:
    rows = torch.where(kept[..., None], x.reshape(-1, *x.shape[-2:]), 0)
    count = kept.sum(-1).clamp_min(1)
    centre = rows.detach().sum(-2, keepdim=True) / count[:, None, None]
    norms = (rows.detach() - centre).square().sum(-1) * kept
    if isinstance(sigma, Tensor):
        sigma = torch.where(sigma > 0, sigma, torch.nan).reshape(-1)
    else:
        sigma = x.new_full(count.shape, sigma)
    typical = profile(kernel, 2 * norms.sum(-1) / count, sigma.detach())
    return Side(rows, centre, norms, kernel, sigma, typical)


class Statistic(NamedTuple):
    """HSIC, and what its gradient needs.

    With K and L centred as `value - offsets[i] - offsets[j]`, the weight of the pair (i, j) in
    x's gradient is `slope * (cross_weight * L + own_weights[0] * K)`, and likewise in y's.
    """

    value: Tensor  # (b,)
    offsets: Tensor  # (2, b, n)
    cross_weight: Tensor  # (b,)
    own_weights: Tensor  # (2, b)


def finish(
    row_sums: Tensor, traces: Tensor, sides: tuple[Side, Side], kept: Tensor, options: HsicOptions
) -> Statistic:
    """HSIC from sums over the off-diagonal pairs, in the widest dtype.

    `row_sums` is (2, b, n). `traces` is (3, b): the sums of K * L, K * K and L * L.
    """
    dtype, wide = sides[0].rows.dtype, row_sums.dtype
    count = kept.sum(-1).to(wide)
    fewest = 4 if options.unbiased else 1
    usable, n = count >= fewest, count.clamp_min(fewest)
    per_row = 1 / (n - 2 if options.unbiased else n)
    per_pair = per_row / (n - 1 if options.unbiased else n)
    typical = torch.stack([side.typical for side in sides]).to(wide)
    if not options.unbiased:
        at_zero = [profile(s.kernel, torch.zeros_like(s.typical), s.sigma) for s in sides]
        diagonal = torch.stack(at_zero).to(wide) - typical
        row_sums = row_sums + diagonal[..., None] * kept
        traces = traces + n * products(diagonal)
    totals = row_sums.sum(-1)
    centred = traces - 2 * per_row * products(row_sums).sum(-1) + per_pair * products(totals)
    offsets = per_row[:, None] * row_sums - ((per_pair * totals - typical) / 2)[..., None]

    cross, own = centred[0], centred[1:]
    if options.normalize:
        noise = 8 * torch.finfo(dtype).eps
        flat = own <= noise * traces[1:] + (noise * typical * n) ** 2
        usable = usable & ~flat.any(0)
        own = torch.where(usable, own, 1)
        scale = usable * own.rsqrt().prod(0)
        own_weights = -4 * cross * scale / own
    else:
        scale = usable / (n * (n - 3 if options.unbiased else n))
        own_weights = torch.zeros_like(own)
    parts = (cross * scale, offsets, 4 * scale, own_weights)
    return Statistic(*(part.to(dtype) for part in parts))


def products(both: Tensor) -> Tensor:
    """K * L, K * K and L * L, stacked, from K and L stacked."""
    k, l = both  # noqa: E741
    return torch.stack([k * l, k * k, l * l])


def shaped_gradients(
    x: Tensor,
    y: Tensor,
    sides: tuple[Side, Side],
    row_grads: list[Tensor | None],
    stretch: Tensor,
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    """The four gradients in the caller's shapes. `stretch` (2, b) sums weight * distance^2."""
    sigma_grads = [-total / (2 * side.sigma) for total, side in zip(stretch, sides, strict=True)]
    shapes = (x.shape, y.shape, x.shape[:-2], x.shape[:-2])
    return [
        grad.to(x.dtype).reshape(shape) if want and grad is not None else None
        for grad, shape, want in zip([*row_grads, *sigma_grads], shapes, wanted, strict=True)
    ]


def median_of(distances: Tensor, mask: Tensor | None) -> Tensor:
    """`Backend.median`, from the distances of a set to itself."""
    n = distances.shape[-1]
    if n < 2:
        return distances.new_ones(distances.shape[:-2])
    i, j = torch.tril_indices(n, n, -1, device=distances.device)
    pairs = distances[..., i, j]
    if mask is not None:
        pairs = torch.where(mask[..., i] & mask[..., j], pairs, torch.inf)
    count, ties = pairs.isfinite().sum(-1), (pairs == 0).sum(-1)
    skipped = torch.where(2 * ties >= count, ties, 0)
    left = count - skipped
    ranks = torch.stack([(left - 1) // 2, left // 2], -1) + skipped[..., None]
    middle = pairs.sort(-1).values.gather(-1, ranks.clamp(0, pairs.shape[-1] - 1))
    return usable_sigma(torch.where(left > 0, middle.mean(-1), 0) / math.sqrt(math.log(2)))


def usable_sigma(sigma: Tensor) -> Tensor:
    return sigma.masked_fill(sigma == 0, 1).clamp_min(SMALLEST_SIGMA)
