"""A row for each registered estimator and penalty."""

from typing import Any

import pytest
import torch

from arpo.benchmarks._accuracy import bias_and_spread
from arpo.benchmarks._timing import duration, with_backward
from arpo.estimators import build_estimator, independence_penalties, mi_estimators

_DISTRIBUTIONS = ("independent", "gaussian_2", "gaussian_6", "spiral_2", "labels_10")


@pytest.mark.parametrize("name", mi_estimators.names())
def test_estimator_accuracy(name: str, record: Any) -> None:
    kind: Any = mi_estimators.get(name)
    row = {"Estimator": name, "Bound": kind.bound} | bias_and_spread(name, _DISTRIBUTIONS, 4000, 3)
    record("estimate_mi on 4,000 rows: bias ± standard deviation in nats, over 3 samples", row)


@pytest.mark.parametrize("name", mi_estimators.names())
def test_estimator_speed(name: str, race: Any, record: Any) -> None:
    estimator = build_estimator(mi_estimators.get(name), 64, 64)
    x, y = torch.randn(256, 64, requires_grad=True), torch.randn(256, 64)
    call = (
        with_backward(lambda rows: estimator(rows, y).estimate, x)
        if estimator.differentiable
        else lambda: estimator(x, y)
    )
    row = {"Estimator": name, "Time": duration(race({name: call})[name])}
    record("One estimate on 256 x 64, with its gradient where it has one", row)


@pytest.mark.parametrize("name", independence_penalties.names())
def test_penalty(name: str, race: Any, record: Any) -> None:
    torch.manual_seed(0)
    penalty, x = independence_penalties.create(name), torch.randn(200, 128, 16)
    labels = torch.arange(128) % 2
    sign = 2 * labels[:, None] - 1
    null, shifted, scaled = (
        penalty(rows, labels.expand(200, -1)) for rows in (x, x + 0.1 * sign, x * 1.15**sign)
    )
    large = torch.randn(1024, 64, requires_grad=True)
    seconds = race({name: with_backward(lambda rows: penalty(rows, labels.repeat(8)), large)})[name]
    row = {"Penalty": name, "Independent": f"{null.mean():.2g} ± {null.std():.1g}"}
    row |= {
        key: f"{(values.mean() - null.mean()) / null.std():.1f}"
        for key, values in (("Means differ", shifted), ("Scales differ", scaled))
    }
    record("Penalties against two labels", row | {"Time": duration(seconds)})
