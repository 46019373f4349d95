"""The PyTorch back end: any device, a written backward pass, and one tile in memory at a time."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from arpo.kernels import _formulas
from arpo.kernels._formulas import Side, Statistic
from arpo.kernels._spec import BY_MEDIAN, SIGMA_PER_DISTANCE, HsicOptions, Median, Neighbours

TILE = 512
# A stripe is some rows of x against all rows of y. It holds about this many pairs.
STRIPE_PAIRS = 2**21


def _tiles(n: int, m: int | None = None) -> Iterator[tuple[slice, slice]]:
    """Yields row and column slices that cover n x m, or without `m` the lower triangle of n x n."""
    for top in range(0, n, TILE):
        end = top + 1 if m is None else m
        for left in range(0, end, TILE):
            yield slice(top, top + TILE), slice(left, left + TILE)


def _stripes(x: Tensor, y: Tensor) -> Iterator[slice]:
    """Yields slices that cover the rows of x."""
    rows = max(1, STRIPE_PAIRS // y.shape[:-1].numel())
    for top in range(0, x.shape[-2], rows):
        yield slice(top, top + rows)


def _centred(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Returns both sets of rows less the mean of the first, in the widest dtype."""
    wide = _formulas.widest_dtype(a)
    centre = a.nan_to_num(0, 0, 0).mean(-2, keepdim=True).to(wide)
    return a.to(wide) - centre, b.to(wide) - centre


def _squared_tile(a: Tensor, b: Tensor, on_diagonal: bool) -> Tensor:
    """Returns the squared distances between two sets of rows, which are one set `on_diagonal`."""
    # A float64 product is far faster than differences, and as good as float32 unless it loses
    # over 26 bits. Finding that out reads a value, so other devices always take differences.
    if a.is_cpu and a.dtype == torch.float32:
        left, right = _centred(a, b)
        scale = left.square().sum(-1)[..., None] + right.square().sum(-1)[..., None, :]
        squared = scale - 2 * left @ right.mT
        if on_diagonal:
            squared = torch.maximum(squared, squared.mT)
            squared.diagonal(0, -2, -1).zero_()
            scale.diagonal(0, -2, -1).zero_()
        if (squared >= scale * 2**-26).all():
            return squared.float()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist").square()


def _weighted_differences(weights: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the sum of weights[i, j] * (a_i - b_j) over j, and of its negative over i."""
    a, b = _centred(a, b)
    weights = weights.to(a.dtype)
    for_a = weights.sum(-1)[..., None] * a - weights @ b
    for_b = weights.sum(-2)[..., None] * b - weights.mT @ a
    return for_a, for_b


def _kernel_tile(side: Side, rows: slice, columns: slice) -> tuple[Tensor, Tensor]:
    """Returns a tile's squared distances, and the kernel's values at them."""
    squared = _squared_tile(side.rows[:, rows], side.rows[:, columns], rows == columns)
    return squared, _formulas.profile(side.kernel, squared, side.sigma[:, None, None])


def _counted(kept: Tensor, rows: slice, columns: slice) -> Tensor:
    """Returns a mask of the pairs of a tile that are kept and lie below the diagonal."""
    pairs = kept[:, rows, None] & kept[:, None, columns]
    return pairs.tril(-1) if rows == columns else pairs


def hsic(
    x: Tensor,
    y: Tensor,
    sigma_x: Tensor | float,
    sigma_y: Tensor | float,
    mask: Tensor | None,
    options: HsicOptions,
    wanted: Sequence[bool],
) -> tuple[Tensor, list[Tensor | None]]:
    kept = _formulas.flat_mask(x, mask)
    median_pairs: list[Tensor | None] = [None, None]
    if sigma_x is BY_MEDIAN:
        sigma_x, median_pairs[0] = median(x, mask)
    if sigma_y is BY_MEDIAN:
        sigma_y, median_pairs[1] = median(y, mask)
    sides = (
        _formulas.make_side(x, options.kernel_x, sigma_x, kept),
        _formulas.make_side(y, options.kernel_y, sigma_y, kept),
    )
    statistic = _statistic(sides, kept, options)
    value = statistic.value.reshape(x.shape[:-2]) + _formulas.faults(x, y, mask)
    if not any(wanted):
        return value, [None] * 4

    grads = _gradients(sides, kept, statistic, median_pairs, wanted)
    shapes = (x.shape, y.shape, value.shape, value.shape)
    for index, grad in enumerate(grads):
        if grad is not None:
            grads[index] = grad.to(x.dtype).reshape(shapes[index])
    return value, grads


def _statistic(sides: tuple[Side, Side], kept: Tensor, options: HsicOptions) -> Statistic:
    """Returns HSIC, from a first sweep over the tiles."""
    batch, n = kept.shape
    wide = _formulas.widest_dtype(kept)
    row_sums = kept.new_zeros((2, batch, n), dtype=wide)
    traces = kept.new_zeros((3, batch), dtype=wide)
    for rows, columns in _tiles(n):
        shifted = []
        for side in sides:
            _, values = _kernel_tile(side, rows, columns)
            shifted.append(values - side.typical[:, None, None])
        grams = torch.where(_counted(kept, rows, columns), torch.stack(shifted), 0)
        row_sums[..., rows] += grams.sum(-1)
        row_sums[..., columns] += grams.sum(-2)
        traces += 2 * _formulas.products(grams).sum(-1).to(wide).sum(-1)
    return _formulas.finish(row_sums, traces, sides, kept, options)


def _gradients(
    sides: tuple[Side, Side],
    kept: Tensor,
    statistic: Statistic,
    median_pairs: Sequence[Tensor | None],
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    """Returns the `wanted` gradients in x, y, sigma_x and sigma_y, from a second sweep."""
    batch, n = kept.shape
    grads: list[Tensor | None] = [None] * 4
    for index, side in enumerate(sides):
        if wanted[index]:
            grads[index] = torch.zeros_like(side.rows)
    # For each side, the sum over pairs of weight * distance^2.
    weighted_squares = kept.new_zeros((2, batch), dtype=_formulas.widest_dtype(kept))

    for rows, columns in _tiles(n):
        counted = _counted(kept, rows, columns)
        tiles = [_kernel_tile(side, rows, columns) for side in sides]
        centred = [
            values - offsets[:, rows, None] - offsets[:, None, columns]
            for (_, values), offsets in zip(tiles, statistic.offsets, strict=True)
        ]
        for index, side in enumerate(sides):
            squared, values = tiles[index]
            slopes = _formulas.slope(side.kernel, squared, side.sigma[:, None, None], values)
            grad_values = (
                statistic.cross_weight[:, None, None] * centred[1 - index]
                + statistic.self_weights[index, :, None, None] * centred[index]
            )
            weights = torch.where(counted, slopes * grad_values, 0)
            weighted_squares[index] += 2 * (weights * squared).sum((-2, -1))
            grad = grads[index]
            if grad is not None:
                for_rows, for_columns = _weighted_differences(
                    weights, side.rows[:, rows], side.rows[:, columns]
                )
                grad[:, rows] += for_rows
                grad[:, columns] += for_columns

    for index, side in enumerate(sides):
        grad_sigma = -weighted_squares[index] / (2 * side.sigma)
        if wanted[2 + index]:
            grads[2 + index] = grad_sigma
        grad = grads[index]
        pairs = median_pairs[index]
        if grad is not None and pairs is not None:
            _add_median_gradient(grad, side.rows, pairs.reshape(batch, 2, 2), grad_sigma)
    return grads


def _add_median_gradient(grad: Tensor, rows: Tensor, pairs: Tensor, grad_sigma: Tensor) -> None:
    """Hands the gradient of a median bandwidth on to the rows of the two middle distances."""
    gaps = _formulas.pair_gaps(rows, pairs)
    lengths = torch.linalg.vector_norm(gaps, dim=-1, keepdim=True)
    per_length = grad_sigma.to(grad.dtype)[:, None, None] * (SIGMA_PER_DISTANCE / 2)
    pulls = per_length * gaps / lengths.masked_fill(lengths == 0, 1)
    grad.scatter_add_(-2, pairs[..., :1].expand_as(pulls), pulls)
    grad.scatter_add_(-2, pairs[..., 1:].expand_as(pulls), -pulls)


def distances(x: Tensor, y: Tensor | None, squared: bool) -> Tensor:
    other = x if y is None else y
    out = x.new_empty((*x.shape[:-1], other.shape[-2]))
    m = None if y is None else y.shape[-2]
    for rows, columns in _tiles(x.shape[-2], m):
        on_diagonal = y is None and rows == columns
        tile = _squared_tile(x[..., rows, :], other[..., columns, :], on_diagonal)
        out[..., rows, columns] = tile
        if y is None:
            out[..., columns, rows] = tile.mT
    return out if squared else out.sqrt_()


def distances_backward(
    grad: Tensor,
    distances: Tensor,
    x: Tensor,
    y: Tensor | None,
    squared: bool,
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    other = x if y is None else y
    grad_x = x.new_zeros(x.shape)
    grad_other = grad_x if y is None else y.new_zeros(y.shape)
    for rows, columns in _tiles(x.shape[-2], other.shape[-2]):
        tile = distances[..., rows, columns]
        upstream = grad[..., rows, columns]
        weights = 2 * upstream if squared else upstream / tile
        weights = weights.masked_fill(tile == 0, 0)
        for_rows, for_columns = _weighted_differences(
            weights, x[..., rows, :], other[..., columns, :]
        )
        grad_x[..., rows, :] += for_rows
        grad_other[..., columns, :] += for_columns
    return [grad_x if wanted[0] else None, grad_other if y is not None and wanted[1] else None]


def median(x: Tensor, mask: Tensor | None) -> Median:
    return _formulas.median_of(distances(x, None, squared=False), mask)


def _stripe_distances(
    x: Tensor, y: Tensor | None, max_norm: bool
) -> Iterator[tuple[slice, Tensor]]:
    """Yields each stripe's rows and their distances, with inf for a row that is not finite.

    It reads no value and writes to no tensor, so that it also runs under `vmap`.
    """
    if y is None:
        y = x
    x_is_finite = x.isfinite().all(-1)
    y_is_finite = y.isfinite().all(-1)
    power = torch.inf if max_norm else 2.0
    for rows in _stripes(x, y):
        stripe = torch.cdist(x[..., rows, :], y, power, "donot_use_mm_for_euclid_dist")
        is_finite = x_is_finite[..., rows, None] & y_is_finite[..., None, :]
        yield rows, stripe.where(is_finite, torch.inf)


def nearest(x: Tensor, y: Tensor | None, k: int, max_norm: bool) -> Neighbours:
    lengths = x.new_empty((*x.shape[:-2], 0, k))
    indices = lengths.long()
    # Joined as they come. A list of small results would pin each stripe's memory in the C heap.
    for _, stripe in _stripe_distances(x, y, max_norm):
        found = stripe.topk(k, largest=False)
        lengths = torch.cat([lengths, found.values], -2)
        indices = torch.cat([indices, found.indices], -2)
    return Neighbours(lengths, indices.masked_fill(lengths.isinf(), -1))


def count_within(x: Tensor, y: Tensor | None, radii: Tensor, max_norm: bool) -> Tensor:
    counts = radii[..., :0].long()
    for rows, stripe in _stripe_distances(x, y, max_norm):
        counts = torch.cat([counts, (stripe < radii[..., rows, None]).sum(-1)], -1)
    return counts


def _negative_scores(x: Tensor, y: Tensor, rows: slice) -> Tensor:
    """Returns a stripe of x_i . y_j, with -inf where j = i."""
    scores = x[..., rows, :] @ y.mT
    scores.diagonal(rows.start, -2, -1).fill_(-torch.inf)
    return scores


def negatives(x: Tensor, y: Tensor) -> Tensor:
    log_sums = x.new_empty(x.shape[:-1])
    with _formulas.without_autocast(x):
        for rows in _stripes(x, y):
            log_sums[..., rows] = _negative_scores(x, y, rows).logsumexp(-1)
    return log_sums


def negatives_backward(
    grad: Tensor, log_sums: Tensor, x: Tensor, y: Tensor
) -> tuple[Tensor, Tensor]:
    grad_x = x.new_empty(x.shape)
    grad_y = y.new_zeros(y.shape)
    with _formulas.without_autocast(x):
        for rows in _stripes(x, y):
            shares = _negative_scores(x, y, rows).sub_(log_sums[..., rows, None]).exp_()
            upstream = grad[..., rows, None]
            grad_x[..., rows, :] = upstream * (shares @ y)
            grad_y += shares.mT @ (upstream * x[..., rows, :])
    return grad_x, grad_y
