"""Losses on the shape of a set of vectors. All are batched over leading dimensions."""

import math

import torch
from torch import Tensor

from arpo.errors import InputError
from arpo.kernels import pairwise_distances


def unit_rows(z: Tensor, fewest: int = 1) -> Tensor:
    """Returns the rows scaled to length 1, in float32 at least. There must be `fewest` or more."""
    if z.ndim < 2 or z.shape[-2] < fewest:
        raise InputError(
            f"Expected (..., rows, features) with {fewest} or more rows, got {tuple(z.shape)}."
        )
    if z.dtype != torch.float64:
        z = z.float()
    return torch.nn.functional.normalize(z, dim=-1)


def orthogonality(a: Tensor, b: Tensor) -> Tensor:
    """Returns the mean squared cosine between the rows of (..., n, d) and (..., m, d) (Eq. 2).

    Example:
        >>> float(orthogonality(torch.eye(4)[:2], torch.eye(4)[2:]))
        0.0
    """
    if a.shape[-1:] != b.shape[-1:]:
        raise InputError(f"Need equally many features, got {tuple(a.shape)} and {tuple(b.shape)}.")
    return (unit_rows(a) @ unit_rows(b).mT).square().mean((-2, -1))


def alignment(z: Tensor, positives: Tensor) -> Tensor:
    """Returns the mean squared distance between matching rows, on the unit sphere (Eq. 92).

    Args:
        z: (..., n, d).
        positives: The same, with each row's match.

    Example:
        >>> float(alignment(torch.eye(3), 2 * torch.eye(3)))
        0.0
    """
    if z.shape != positives.shape:
        raise InputError(
            f"Need matching shapes, got {tuple(z.shape)} and {tuple(positives.shape)}."
        )
    return (unit_rows(z) - unit_rows(positives)).square().sum(-1).mean(-1)


def alignment_among(z: Tensor, positive: Tensor) -> Tensor:
    """Returns `alignment` over the pairs that an (n, n) mask marks, or 0 if it marks none.

    It holds n x n values, and no copy of the rows for each pair.
    """
    distances = pairwise_distances(unit_rows(z), squared=True)
    return (distances * positive).sum() / positive.sum().clamp_min(1)


def uniformity(z: Tensor, alpha: float = 2.0) -> Tensor:
    """Returns log mean exp(-alpha * squared distance) between rows on the unit sphere (Eq. 93).

    Args:
        z: (..., n, d).
        alpha: How fast a pair's part falls with its distance.

    Example:
        >>> round(float(uniformity(torch.eye(3))), 3)
        -4.0
    """
    energy = -alpha * pairwise_distances(unit_rows(z, fewest=2), squared=True)
    n = z.shape[-2]
    diagonal = torch.eye(n, dtype=torch.bool, device=z.device)
    return energy.masked_fill(diagonal, -torch.inf).logsumexp((-2, -1)) - math.log(n * (n - 1))


def spectral_penalty(z: Tensor, floor: float | None = None, dispersion: float = 1.0) -> Tensor:
    """Penalises a collapsed or uneven spectrum of the unit rows' covariance (Eq. 41).

    Only the top k = min(rows - 1, features) eigenvalues count, as the rest are always 0.

    Args:
        z: (..., rows, features).
        floor: Eigenvalues below it are pushed up. The default, 1 / (2 k), is half of an even share.
        dispersion: The weight of the eigenvalues' squared distances from their mean.

    Example:
        >>> spectral_penalty(torch.randn(16, 8)).shape
        torch.Size([])
    """
    rows = unit_rows(z, fewest=2)
    centred = rows - rows.mean(-2, keepdim=True)
    n, d = z.shape[-2:]
    with torch.autocast(z.device.type, enabled=False):
        # Both products have the same eigenvalues other than 0, so the smaller one serves.
        product = centred @ centred.mT if n <= d else centred.mT @ centred
        moments = product / n
        # With no eigenvectors in the loss, repeated eigenvalues leave the gradient finite.
        spectrum = torch.linalg.eigvalsh(moments.nan_to_num())[..., -min(n - 1, d) :]
    # The solver may raise on NaN, whereas an optimiser skips a step whose loss is NaN.
    spectrum = spectrum + 0 * moments.sum(-1)[..., :1]
    if floor is None:
        floor = 0.5 / spectrum.shape[-1]
    unevenness = (spectrum - spectrum.mean(-1, keepdim=True)).square().sum(-1)
    collapse = (floor - spectrum).relu().square().sum(-1)
    return collapse + dispersion * unevenness
