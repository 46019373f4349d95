"""Reads scikit-learn's `sample_weight`."""

from typing import Any

import numpy as np

from arpo.errors import InputError, require

_LEAST_WEIGHT = 1e-12  # of the largest. A label's share must keep a logarithm in float32.


def read_weights(sample_weight: Any, rows: int) -> list[float]:
    """Returns each row's weight as a share of the largest, so that equal weights are all 1."""
    if sample_weight is None:
        return [1.0] * rows
    try:
        weights = np.asarray(sample_weight, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"sample_weight must be a number for each text: {error}") from error
    if weights.ndim == 0:
        weights = np.full(rows, weights)
    require(
        weights.shape == (rows,),
        f"sample_weight must have the shape ({rows},), a number for each text. "
        f"Got {weights.shape}.",
    )
    invalid = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
    if len(invalid):
        raise InputError(
            f"sample_weight must be finite and not negative. Got {weights[invalid[0]]} at index "
            f"{invalid[0]}."
        )
    require(bool(weights.any()), "sample_weight is zero for every text.")
    shares = np.where(weights > 0, np.maximum(weights / weights.max(), _LEAST_WEIGHT), 0.0)
    # Rounded, or the last digits would differ from one scale to another, and could break a tie.
    return list(map(float, shares.astype(np.float32)))
