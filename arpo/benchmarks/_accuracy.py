"""Measures an estimator's error on distributions whose mutual information is known."""

import math
import statistics
import time
import warnings
from collections.abc import Callable, Mapping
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


def measure_accuracy(name: str, distribution: str, rows: int, seeds: int) -> dict[str, Any]:
    """Runs the estimator of this name on `seeds` samples, and returns its errors in nats.

    The keys are the true "mi", each sample's "estimates", their "bias" and "variance", and the mean
    "seconds" of an estimate.
    """
    known = known_distributions()[distribution]
    estimates = []
    times = []
    for seed in range(seeds):
        x, y = known.sample(rows, seed)
        result, seconds = timed(estimate_mi, x, y, name, seed=seed)
        estimates.append(result.value)
        times.append(seconds)
    return {
        "mi": known.mi,
        "estimates": estimates,
        "bias": statistics.mean(estimates) - known.mi,
        "variance": statistics.variance(estimates),
        "seconds": statistics.mean(times),
    }


def accuracy_cells(accuracy: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """Returns table cells: each distribution's bias ± standard deviation, and the mean time."""
    cells = {
        distribution: f"{errors['bias']:+.2f} ± {math.sqrt(errors['variance']):.2f}"
        for distribution, errors in accuracy.items()
    }
    cells["Time"] = duration(statistics.mean(errors["seconds"] for errors in accuracy.values()))
    return cells
