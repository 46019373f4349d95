"""95% confidence intervals."""

import math
import statistics
from collections.abc import Sequence
from typing import Any


def share(scores: Sequence[float]) -> dict[str, Any]:
    """Returns the mean score as "accuracy". If each is 0 or 1, it adds the Wilson "interval"."""
    if not set(scores) <= {0, 1}:
        return {"accuracy": statistics.fmean(scores)}
    return share_of_count(sum(scores), len(scores))


def share_of_count(right: float, rows: int) -> dict[str, Any]:
    """Returns `right / rows` as "accuracy", with its Wilson "interval"."""
    from scipy.stats import binomtest

    ends = binomtest(int(right), rows).proportion_ci(method="wilson")
    return {"accuracy": right / rows, "interval": [round(float(end), 4) for end in ends]}


def paired_difference(values: Sequence[float], baseline: Sequence[float]) -> dict[str, Any]:
    """Returns the mean difference, and its Student's t interval. A single pair has no interval."""
    from scipy.stats import t

    gaps = [value - base for value, base in zip(values, baseline, strict=True)]
    mean = statistics.fmean(gaps)
    count = len(gaps)
    if count < 2:
        return {"difference": mean, "interval": None}
    half_width = float(t.ppf(0.975, count - 1)) * statistics.stdev(gaps) / math.sqrt(count)
    return {"difference": mean, "interval": [mean - half_width, mean + half_width]}
