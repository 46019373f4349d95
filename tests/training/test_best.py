"""Which state a training keeps, on a model of one weight whose score is looked up."""

from types import SimpleNamespace

import pytest

from arpo.training._best import BestState


@pytest.mark.parametrize(
    ("scores", "fitted", "weight"),
    [
        ({3: 0.91}, True, 3),  # the mean of the start and the end
        ({3: 0.91, 6: 0.9}, False, 6),  # a random start is never averaged
        ({6: 0.9}, True, 6),
        ({2: 0.81, 6: 0.79}, True, 0),  # a gain within the noise
        ({2: 0.95, 1: 0.925}, True, 1),
        ({2: 0.95}, True, 2),
        ({6: float("nan"), 3: float("nan")}, True, 0),
    ],
)
def test_the_safest_state_among_the_best_is_kept(scores, fitted, weight):
    held = {"weight": 0}
    model = SimpleNamespace(
        readouts=fitted, trained_weights=held.copy, load_trained_weights=held.update
    )
    best = BestState(model, lambda: ({0: 0.8} | scores).get(held["weight"], 0.5), 200, steps=6)
    for step in range(7):
        held["weight"] = step
        best.check(step)
    best.restore()
    assert held["weight"] == weight
