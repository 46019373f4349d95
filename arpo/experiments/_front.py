"""Chooses among the candidates of a search within a budget, from the records that it stores."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from arpo.errors import require, unknown

OBJECTIVES = {"accuracy": "max", "robustness": "max", "latency": "min"}


def front_of(trials: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns the scored trials that no other matches on every objective and beats on one."""
    scored = [trial for trial in trials if "values" in trial]
    return [trial for trial in scored if not any(_dominates(other, trial) for other in scored)]


def preferred(
    front: Sequence[dict[str, Any]], weights: Mapping[str, float], limits: Mapping[str, float]
) -> dict[str, Any]:
    """Returns the trial with the best weighted sum within the `limits`, or else the nearest one.

    With no weights it is the most accurate, and robustness breaks a tie.
    """
    weights = weights or {"accuracy": 1.0, "robustness": 0.01}
    bounds = _merits(limits)

    def rank(trial: dict[str, Any]) -> tuple[float, float]:
        merits = _merits(trial["values"])
        missed = sum(
            max(0, bound - merits[name]) / (abs(bound) or 1) for name, bound in bounds.items()
        )
        return -missed, sum(weight * merits[name] for name, weight in weights.items())

    return max(front, key=rank)


def is_clearly_ahead(trial: Mapping[str, Any], other: Mapping[str, Any], rows: float) -> bool:
    """Whether its accuracy leads by more than two of the `rows`, and half a standard error.

    A smaller lead is what the best of many candidates gets by luck.
    """
    accuracy = other["values"]["accuracy"]
    error = math.sqrt(max(0.0, accuracy * (1 - accuracy)) / rows)
    return trial["values"]["accuracy"] - accuracy > max(2.5 / rows, error / 2)


def check_objectives(*given: Mapping[str, float]) -> None:
    for names in given:
        for name in names:
            require(name in OBJECTIVES, unknown("objective of search.budget", name, OBJECTIVES))


def _dominates(trial: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    ours = _merits(trial["values"])
    theirs = _merits(other["values"])
    return ours != theirs and all(ours[name] >= theirs[name] for name in OBJECTIVES)


def _merits(values: Mapping[str, float]) -> dict[str, float]:
    """Returns the values with their signs set so that more is better."""
    return {name: -value if OBJECTIVES[name] == "min" else value for name, value in values.items()}
