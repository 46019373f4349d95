"""Rules that choose a kernel's bandwidth from the data."""

import torch
from torch import Tensor

from arpo.errors import InputError, unknown
from arpo.kernels import _formulas, _inputs, _plain
from arpo.kernels._dispatch import Route, implementation, route
from arpo.kernels._spec import MEDIAN_ROWS, SIGMA_PER_DISTANCE

RULES = ("median", "silverman", "scott")
_HASH_MULTIPLIER = 2654435761  # a prime near 2^32 over the golden ratio


def bandwidth(x: Tensor, rule: str = "median", *, mask: Tensor | None = None) -> Tensor:
    """Returns a positive bandwidth for each batch item.

    It is differentiable in `x`. For a bandwidth that is held constant, pass `x.detach()`.

    Args:
        x: (..., n, d), or (n,) for one feature.
        rule: "median" gives sigma^2 = median distance^2 / ln 2. Where half of the distances or
            more are 0, it takes the median of the others. It is exact up to 1,024 rows, and
            beyond that uses 1,024 rows spread over the input. "scott" gives s n^(-1 / (d + 4)),
            with s the root mean variance of the features, and "silverman" multiplies that by
            (4 / (d + 2))^(1 / (d + 4)).
        mask: (..., n), True for the rows that count.

    Returns:
        (...). Rows that are all equal give 1.

    Example:
        >>> bandwidth(torch.randn(5, 100, 3)).shape
        torch.Size([5])
    """
    _inputs.check_tensor("x", x)
    if rule not in RULES:
        raise InputError(unknown("bandwidth rule", rule, RULES))
    x = _inputs.with_features(x)
    x = _inputs.cast(x, _inputs.compute_dtype(x, x))
    if mask is not None:
        x, mask = _inputs.with_mask(x, mask)
    if x.numel() == 0:
        return x.new_ones(x.shape[:-2])
    if rule == "median":
        return _median(x, mask)
    return _formulas.usable_sigma(_rule_of_thumb(x, mask, silverman=rule == "silverman"))


def _median(x: Tensor, mask: Tensor | None) -> Tensor:
    if x.shape[-2] > MEDIAN_ROWS:
        x, mask = _spread_sample(x, mask)
    call_route = route(x, mask)
    if call_route is Route.PLAIN:
        sigma, pairs = _formulas.median_of(_plain.distances(x.detach(), None, squared=False), mask)
    elif call_route is Route.OPERATOR:
        sigma, pairs = _operator(x.detach(), mask)
    else:
        sigma, pairs = implementation(x).median(x.detach(), mask)
    # Under a transform, `requires_grad` does not tell whether a derivative is being taken.
    if call_route is not Route.PLAIN and not (x.requires_grad and torch.is_grad_enabled()):
        return sigma
    # The two middle distances are computed again, to carry the gradient.
    lengths = _formulas.safe_sqrt(_formulas.pair_gaps(x, pairs).square().sum(-1))
    recomputed = lengths.mean(-1) * SIGMA_PER_DISTANCE
    return sigma + (recomputed - recomputed.detach())


def _spread_sample(x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Returns one kept row from each of MEDIAN_ROWS equal stretches of rows, and their mask.

    The place within each stretch is a hash, since a fixed stride could fall in step with the data.
    """
    slots = torch.arange(MEDIAN_ROWS, device=x.device)
    count = x.shape[-2] if mask is None else mask.sum(-1, keepdim=True)
    starts = slots * count // MEDIAN_ROWS
    lengths = (slots + 1) * count // MEDIAN_ROWS - starts
    hashes = slots * _HASH_MULTIPLIER % 2**32
    picks = starts + ((hashes * lengths) >> 32)
    if mask is None:
        return x.index_select(-2, picks), None
    kept_first = mask.logical_not().to(torch.uint8).argsort(dim=-1, stable=True)
    rows = kept_first.gather(-1, picks)
    return x.take_along_dim(rows[..., None], -2), lengths > 0


def _rule_of_thumb(x: Tensor, mask: Tensor | None, *, silverman: bool) -> Tensor:
    kept = torch.ones_like(x[..., :1], dtype=torch.bool) if mask is None else mask[..., None]
    n = kept.sum((-2, -1)).to(x.dtype).clamp_min(1)
    d = x.shape[-1]
    # Measured from a real row, equal rows have a spread of exactly 0.
    origin = x.take_along_dim(kept.to(torch.uint8).argmax(-2, keepdim=True), -2)
    shifted = torch.where(kept, x - origin, 0)
    deviations = (shifted - shifted.sum(-2, keepdim=True) / n[..., None, None]) * kept
    spread = _formulas.safe_sqrt(deviations.square().sum((-2, -1)) / (d * (n - 1).clamp_min(1)))
    base = n * (d + 2) / 4 if silverman else n
    return spread * base ** (-1 / (d + 4))


@torch.library.custom_op("arpo::median_bandwidth", mutates_args=())
def _operator(x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    _inputs.check_operands(x, mask=mask)
    sigma, pairs = implementation(x).median(x, mask)
    return sigma, pairs


@_operator.register_fake
def _fake_operator(x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape[:-2]), x.new_empty((*x.shape[:-2], 2, 2), dtype=torch.long)
