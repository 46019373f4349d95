"""Adds a row to the accuracy and speed tables for each registered estimator and penalty."""

from functools import partial
from typing import Any

import pytest
import torch

from arpo.benchmarks._accuracy import accuracy_cells, measure_accuracy
from arpo.benchmarks._timing import duration, with_backward
from arpo.estimators import build_estimator, independence_penalties, mi_estimators

_DISTRIBUTIONS = ("independent", "gaussian_2", "gaussian_6", "spiral_2", "labels_10")
_ROWS = 4000
_SEEDS = 3


@pytest.mark.parametrize("name", mi_estimators.names())
def test_estimator_accuracy(name: str, benchmark: Any, record: Any) -> None:
    def measure() -> dict[str, dict[str, Any]]:
        return {
            distribution: measure_accuracy(name, distribution, _ROWS, _SEEDS)
            for distribution in _DISTRIBUTIONS
        }

    accuracy = benchmark.pedantic(measure, rounds=1)
    benchmark.extra_info.update(rows=_ROWS, accuracy=accuracy)
    estimator_class: Any = mi_estimators.get(name)
    row = {"Estimator": name, "Bound": estimator_class.bound, **accuracy_cells(accuracy)}
    record("estimate_mi on 4,000 rows: bias ± standard deviation in nats, over 3 samples", row)


@pytest.mark.parametrize("name", mi_estimators.names())
def test_estimator_speed(name: str, race: Any, record: Any) -> None:
    estimator = build_estimator(mi_estimators.get(name), 64, 64)
    x = torch.randn(256, 64, requires_grad=True)
    y = torch.randn(256, 64)
    if estimator.differentiable:
        call = with_backward(lambda rows: estimator(rows, y).estimate, x)
    else:
        call = partial(estimator, x, y)
    row = {"Estimator": name, "Time": duration(race({name: call})[name])}
    record("One estimate on 256 x 64, with its gradient where it has one", row)


@pytest.mark.parametrize("name", independence_penalties.names())
def test_penalty(name: str, benchmark: Any, race: Any, record: Any) -> None:
    torch.manual_seed(0)
    penalty = independence_penalties.create(name)
    x = torch.randn(200, 128, 16)
    labels = torch.arange(128) % 2
    sign = 2 * labels[:, None] - 1
    null = penalty(x, labels.expand(200, -1))

    def separation(rows: torch.Tensor) -> float:
        """Returns how far the penalty lies above its null, in standard deviations."""
        values = penalty(rows, labels.expand(200, -1))
        return ((values.mean() - null.mean()) / null.std()).item()

    means_differ = separation(x + 0.1 * sign)
    scales_differ = separation(x * 1.15**sign)
    benchmark.extra_info.update(
        independent={"bias": null.mean().item(), "variance": null.var().item()},
        means_differ=means_differ,
        scales_differ=scales_differ,
    )

    large = torch.randn(1024, 64, requires_grad=True)
    call = with_backward(lambda rows: penalty(rows, labels.repeat(8)), large)
    row = {
        "Penalty": name,
        "Independent": f"{null.mean():.2g} ± {null.std():.1g}",
        "Means differ": f"{means_differ:.1f}",
        "Scales differ": f"{scales_differ:.1f}",
        "Time": duration(race({name: call})[name]),
    }
    record("Penalties against two labels", row)
