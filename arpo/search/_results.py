"""Reads a study: its front, its best trials, and what its model has learned.

Each function serves the method of `Study` that has its name, and is documented there.
"""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from arpo.errors import InputError, require
from arpo.search import _pareto
from arpo.search._history import History
from arpo.search._outcomes import Values
from arpo.search._trial import Trial


def pareto_front(history: History) -> list[Trial]:
    front = history.front(history.rows, history.outcomes.feasible(history.rows))
    return [history.scored[index] for index in front]


def posterior(history: History) -> dict[int, Values]:
    return {
        trial.number: history.outcomes.from_row(row)
        for trial, row in zip(history.scored, history.posterior_rows(), strict=True)
    }


def best(
    history: History,
    weights: Mapping[str, float] | None,
    *,
    limits: Mapping[str, float] | None,
    by_posterior: bool,
    among: Iterable[int] | None,
) -> Trial:
    require(len(history.scored) > 0, "No trial has succeeded yet.")
    rows = history.posterior_rows() if by_posterior else history.rows
    allowed = history.outcomes.feasible(rows)
    require(bool(allowed.any()), "No trial meets the study's constraints.")
    if among is not None:
        allowed = _only_among(history, allowed, list(among))
    if limits:
        allowed = _only_within(history, rows, allowed, limits)

    front = history.front(rows, allowed)
    front_gains = history.outcomes.gains(rows)[front]
    if weights:
        sums = front_gains @ history.outcomes.by_objective(weights, default=0.0)
        chosen = int(sums.argmax())
    else:
        chosen = _knee(history, front_gains)
    return history.scored[front[chosen]]


def shortlist(history: History, count: int) -> list[Trial]:
    require(count >= 1, f"count must be at least 1, got {count}.")
    rows = history.posterior_rows()
    front = history.front(rows, history.outcomes.feasible(rows))
    if not front:
        return []
    gains = history.outcomes.gains(rows)
    knee = _knee(history, gains[front])
    cover = _pareto.greedy_cover(gains[front], _pareto.below_worst(gains), first=knee, count=count)
    return [history.scored[front[index]] for index in cover]


def hypervolumes(history: History, reference: Mapping[str, float] | None) -> list[float]:
    point = None if reference is None else history.outcomes.reference(reference)
    if not history.scored:
        return [0.0] * len(history.trials)
    gains = history.outcomes.gains(history.rows)
    feasible = history.outcomes.feasible(history.rows)
    if point is None:
        point = _pareto.below_worst(gains)
    numbers = torch.tensor([trial.number for trial in history.scored])
    volumes = [
        _pareto.hypervolume(gains[feasible & (numbers <= trial.number)], point)
        for trial in history.trials
    ]
    # Rounding must not make the curve fall.
    return torch.tensor(volumes, dtype=torch.float64).cummax(0).values.tolist()


def effects(history: History) -> dict[str, Values]:
    changes = {}
    for name in history.space.switches():
        means = history.predict(torch.cat(history.space.off_and_on(name)))
        if means is None:
            return {}
        off, on = means.chunk(2)
        changes[name] = history.outcomes.from_row((on - off).mean(0))
    return changes


def _only_among(history: History, allowed: Tensor, numbers: list[int]) -> Tensor:
    """Narrows a mask of the scored trials to those with these numbers. Some must remain."""
    for number in numbers:
        require(number in range(len(history.trials)), f"There is no trial {number!r}.")
    allowed = allowed & torch.tensor([trial.number in numbers for trial in history.scored])
    require(bool(allowed.any()), f"None of the trials {numbers} is scored and feasible.")
    return allowed


def _only_within(
    history: History, rows: Tensor, allowed: Tensor, limits: Mapping[str, float]
) -> Tensor:
    """Narrows a mask of the rows to those that meet the limits. Some must remain."""
    outcomes = history.outcomes
    within = allowed & (outcomes.gains(rows) >= outcomes.floor(limits)).all(-1)
    if not within.any():
        reached = outcomes.from_row(rows[allowed].amax(0))
        summary = ", ".join(f"{name} {reached[name]:.4g}" for name in limits)
        raise InputError(f"No trial meets the limits {limits}. The best of each: {summary}.")
    return within


def _knee(history: History, front_gains: Tensor) -> int:
    """Returns the knee's place in the front. Objectives are scaled by their observed ranges."""
    return _pareto.knee(front_gains, _pareto.ranges(history.outcomes.gains(history.rows)))
