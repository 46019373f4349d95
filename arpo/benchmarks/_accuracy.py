import statistics
import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from arpo.benchmarks._timing import duration
from arpo.estimators import estimate_mi, known_distributions

T = TypeVar("T")


def timed(function: Callable[..., T], *arguments: Any, **options: Any) -> tuple[T, float]:
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        return function(*arguments, **options), time.perf_counter() - start


def bias_and_spread(
    name: str, distributions: Iterable[str], rows: int, seeds: int
) -> dict[str, str]:
    """Table cells: the mean error and the standard deviation over samples, and the mean time."""
    cells, seconds = {}, []
    for key in distributions:
        known = known_distributions()[key]
        runs = [
            timed(estimate_mi, *known.sample(rows, seed), name, seed=seed) for seed in range(seeds)
        ]
        errors = [result.value - known.mi for result, _ in runs]
        cells[key] = f"{statistics.mean(errors):+.2f} ± {statistics.stdev(errors):.2f}"
        seconds += [taken for _, taken in runs]
    return cells | {"Time": duration(statistics.mean(seconds))}
