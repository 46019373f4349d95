"""Counts rows by their weights. No result depends on the weights' scale."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

from arpo.types import Example

K = TypeVar("K")


def weighted_counts(examples: Sequence[Example], key: Callable[[Example], K]) -> dict[K, float]:
    """Returns how many rows have each key, where a row of the mean weight counts as one."""
    totals: dict[K, float] = defaultdict(float)
    for row in examples:
        totals[key(row)] += row.weight
    weight = sum(totals.values())
    return {value: total * (len(examples) / weight) for value, total in totals.items()}


def effective_rows(examples: Sequence[Example]) -> float:
    """Returns the effective sample size: how many equal rows give a mean that is as precise."""
    weights = [row.weight for row in examples]
    return sum(weights) ** 2 / sum(weight**2 for weight in weights)
