"""Measures an estimator's error on distributions whose mutual information is known."""

import statistics
import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from arpo.benchmarks._timing import duration
from arpo.estimators import estimate_mi, known_distributions

T = TypeVar("T")


def timed(function: Callable[..., T], *arguments: Any, **options: Any) -> tuple[T, float]:
    """Calls the function with warnings hidden, and returns its result and the seconds it took."""
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        result = function(*arguments, **options)
    return result, time.perf_counter() - start


def bias_and_spread(
    name: str, distributions: Iterable[str], rows: int, seeds: int
) -> dict[str, str]:
    """Returns table cells for the estimator of this name.

    Each distribution's cell has the mean error and its standard deviation, over `seeds` samples.
    The last cell has the mean time of an estimate.
    """
    suite = known_distributions()
    cells = {}
    times = []
    for distribution in distributions:
        known = suite[distribution]
        errors = []
        for seed in range(seeds):
            x, y = known.sample(rows, seed)
            result, seconds = timed(estimate_mi, x, y, name, seed=seed)
            errors.append(result.value - known.mi)
            times.append(seconds)
        cells[distribution] = f"{statistics.mean(errors):+.2f} ± {statistics.stdev(errors):.2f}"
    cells["Time"] = duration(statistics.mean(times))
    return cells
