"""Checks and completes the label shares that a user gives."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from arpo.errors import InputError, require, unknown

_ROUNDING = 0.02  # by which all the shares may miss a sum of 1


def completed_shares(
    given: Mapping[Any, Any], labels: Sequence[str], default_shares: Sequence[float]
) -> list[float]:
    """Returns a share for each label, which together sum to 1.

    The labels that are not `given` divide the rest in proportion to their `default_shares`.
    """
    require(isinstance(given, Mapping), "Give the shares by label, as in {'spam': 0.05}.")
    shares = {}
    for label, value in given.items():
        require(str(label) in labels, f"The shares: {unknown('label', str(label), labels)}")
        shares[str(label)] = _share(label, value)

    total = sum(shares.values())
    others = {
        label: share
        for label, share in zip(labels, default_shares, strict=True)
        if label not in shares
    }
    if not others:
        require(abs(total - 1) <= _ROUNDING, f"The labels' shares must sum to 1, not {total:g}.")
        return [shares[label] / total for label in labels]
    require(total < 1, f"The shares sum to {total:g}, which leaves none for {list(others)}.")
    scale = (1 - total) / sum(others.values())
    return [shares[label] if label in shares else scale * others[label] for label in labels]


def _share(label: object, value: Any) -> float:
    try:
        share = float(value)
    except (TypeError, ValueError):
        share = math.nan
    if not 0 < share < 1:
        raise InputError(f"The share of {label!r} must be above 0 and below 1, got {value!r}.")
    return share
