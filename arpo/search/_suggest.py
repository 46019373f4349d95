"""Chooses the next point of a study."""

import math

import torch
from torch import Tensor

from arpo.errors import FallbackWarning, SearchExhaustedError, notify, require
from arpo.search import _pareto
from arpo.search._acquisition import Acquisition, Scorer
from arpo.search._design import first_points
from arpo.search._history import History
from arpo.search._isolation import isolated
from arpo.search._maximise import maximise
from arpo.search._model import FitError
from arpo.search._observations import Observations
from arpo.search._results import pareto_front
from arpo.search._space import Point

REFERENCE_RULES = ("alternating", "worst", "nadir", "percentile")
_FRESH_CANDIDATES = 128


def suggest(
    history: History,
    tried: set[Point],
    *,
    acquisition: Acquisition,
    reference: str | Tensor,
    initial: int,
    seed: int,
) -> Point:
    """Returns an untried point: of the first design, then the best by the acquisition.

    The next Sobol point stands in wherever no model can be had. The keyword arguments are those of
    `Study`, with a reference point given as gains.
    """
    space = history.space
    fresh = space.untried(tried, count=_FRESH_CANDIDATES, seed=seed)
    if not fresh:
        raise SearchExhaustedError(f"All {len(tried)} points of the space have been tried.")
    sobol_point = fresh[0]
    number = len(history.trials)
    if number < initial and acquisition.learns:
        design = first_points(space, count=initial, seed=seed)
        return next((point for point in design if point not in tried), sobol_point)
    if number < initial or len(history.scored) < 2:
        return sobol_point
    try:
        with isolated(seed=seed * 1_000_003 + number):
            observations = _observations(history, _reference_point(history, reference, initial))
            scorer = acquisition.scorer(observations)
            if scorer is None:
                return sobol_point
            scorer = _away_from_failures(history, _checked(scorer))
            return maximise(scorer, space, fresh=fresh, front=_front_points(history), tried=tried)
    except _numerical_errors() as error:
        notify(
            f"The model failed on trial {number}, so it takes a Sobol point: {error!r}",
            FallbackWarning,
        )
        return sobol_point


def _numerical_errors() -> tuple[type[Exception], ...]:
    """Returns the errors that unlucky scores can cause. Any other is a fault in the acquisition."""
    from linear_operator.utils.errors import NanError, NotPSDError

    return FitError, NanError, NotPSDError, torch.linalg.LinAlgError  # type: ignore[attr-defined]


def _checked(scorer: Scorer) -> Scorer:
    """Returns a scorer that refuses anything but one score for each candidate."""

    def score(candidates: Tensor) -> Tensor:
        scores = scorer(candidates)
        got = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
        require(
            got == (len(candidates),),
            f"An acquisition's scorer must return a tensor of shape ({len(candidates)},) "
            f"for {len(candidates)} candidates, got {got}.",
        )
        return scores

    return score


def _reference_point(history: History, reference: str | Tensor, initial: int) -> Tensor:
    """Returns the gains from which the acquisition measures hypervolume."""
    if isinstance(reference, Tensor):
        return reference
    gains = history.outcomes.gains(history.rows)
    if reference == "percentile":
        return _pareto.lowest_percentile(gains, start=initial)
    if reference == "nadir":
        return _pareto.below_nadir(gains)
    feasible = history.outcomes.feasible(history.rows)
    # From the worst, the front's ends hold most of the volume, and its middle is neglected.
    if reference == "alternating" and len(history.trials) % 3 == 0 and feasible.any():
        return _pareto.at_median(gains[feasible])
    return _pareto.below_worst(gains)


def _observations(history: History, reference_point: Tensor) -> Observations:
    outcomes = history.outcomes
    model = history.model(pessimistic=len(outcomes.objectives))
    return Observations(
        points=model.points,
        outcomes=model.standardise(model.rows),
        pending=history.points_of(trial for trial in history.trials if trial.pending),
        reference=model.standardise(reference_point),
        constraints=model.constraints(outcomes.lower, outcomes.upper),
        fit=lambda: model.processes,
    )


def _front_points(history: History) -> Tensor:
    """Returns the points of the Pareto front, or every scored point if none is feasible."""
    front = pareto_front(history)
    if not front:
        return history.points
    return history.points_of(front)


def _away_from_failures(history: History, scorer: Scorer) -> Scorer:
    """Returns a scorer that rules out what is nearer to a failed trial than to any scored one.

    To give a failed trial the worst scores instead would bend the whole model for one chance crash.
    """
    failed = history.points_of(trial for trial in history.trials if trial.error is not None)
    if len(failed) == 0:
        return scorer

    def score(candidates: Tensor) -> Tensor:
        to_failed = torch.cdist(candidates, failed).amin(1)
        to_scored = torch.cdist(candidates, history.points).amin(1)
        return scorer(candidates).masked_fill(to_failed < to_scored, -math.inf)

    return score
