"""95% confidence intervals."""

import math
import statistics
from collections.abc import Sequence
from typing import Any


def share(right: Sequence[float]) -> dict[str, Any]:
    """The accuracy of rows that score 0 or 1, and its Wilson interval."""
    from scipy.stats import binomtest

    if not set(right) <= {0, 1}:
        return {"accuracy": statistics.fmean(right)}
    ends = binomtest(int(sum(right)), len(right)).proportion_ci(method="wilson")
    return {"accuracy": sum(right) / len(right), "interval": [round(float(end), 4) for end in ends]}


def paired_difference(ours: Sequence[float], theirs: Sequence[float]) -> dict[str, Any]:
    """The mean difference, and its Student's interval. One pair has none."""
    from scipy.stats import t

    gaps = [a - b for a, b in zip(ours, theirs, strict=True)]
    mean, n = statistics.fmean(gaps), len(gaps)
    if n < 2:
        return {"difference": mean, "interval": None}
    half = float(t.ppf(0.975, n - 1)) * statistics.stdev(gaps) / math.sqrt(n)
    return {"difference": mean, "interval": [mean - half, mean + half]}
