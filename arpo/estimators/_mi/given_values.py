"""Estimates I(x; y | z), where z holds continuous values."""

import math
from typing import Any

import torch
from torch import Tensor

from arpo.errors import require
from arpo.estimators import _inputs
from arpo.estimators._mi import doubts, fitting
from arpo.estimators._mi.base import MIEstimator, mi_estimators
from arpo.estimators._mi.columns import prepare, without_ties
from arpo.estimators._mi.conditional_ksg import conditional_ksg
from arpo.estimators._mi.fitting import Sample
from arpo.estimators._mi.ksg import KSG
from arpo.estimators._mi.running import MIEstimate, Outcome, Problem, run_estimator
from arpo.estimators._regression import fit_smoothers, standardised

_FEWEST_TO_TRAIN = 500
_MOST_NEIGHBOUR_ROWS = 10_000  # under the default rule, since their time is quadratic
_MOST_NEIGHBOUR_COLUMNS = 6
_MOST_PARTS = 10
_FEWEST_ROWS_IN_A_PART = 40


def estimate_given_values(
    problem: Problem, given: Tensor, estimator: str | MIEstimator | None, options: dict[str, Any]
) -> Outcome:
    """Runs an estimator, or the default rule. `given` is (n, dz), in the order of the sample."""
    if estimator is None:
        return _by_default_rule(problem, given)
    if estimator == "ksg":
        estimator = mi_estimators.create("ksg", **options)
    if isinstance(estimator, KSG):
        return _by_neighbours(_without_means(problem, given), given, estimator)
    require(
        isinstance(estimator, str),
        "Given continuous values, pass the estimator's name and options, as it is built twice.",
    )
    x, y, _ = problem.sample
    if estimator == "gaussian" and not (_is_discrete(x) or _is_discrete(y)):
        return run_estimator(_without_means(problem, given), estimator, options)
    return _by_chain_rule(problem, given, estimator, options)


def _by_default_rule(problem: Problem, given: Tensor) -> Outcome:
    x, y, _ = problem.sample
    n = len(x)
    has_labels = _inputs.is_labels(x) or _inputs.is_labels(y)
    is_wide = _continuous_width(x, y, given) > _MOST_NEIGHBOUR_COLUMNS
    if has_labels and is_wide and n >= _FEWEST_TO_TRAIN:
        return _by_chain_rule(problem, given, "infonce", {})

    residual = _without_means(problem, given)
    subset = residual._replace(sample=residual.sample.take(slice(_MOST_NEIGHBOUR_ROWS)))
    by_neighbours = _by_neighbours(subset, given[:_MOST_NEIGHBOUR_ROWS], KSG())
    if _is_discrete(x) or _is_discrete(y) or n < 10 * (problem.dim_x + problem.dim_y):
        return by_neighbours
    gaussian = run_estimator(residual, "gaussian", {}).estimate
    error = math.hypot(by_neighbours.estimate.stderr, gaussian.stderr)
    if by_neighbours.estimate.value > gaussian.value + 2 * error:
        return by_neighbours
    return Outcome(gaussian, doubts.not_gaussian(gaussian.value, residual.sample))


def _without_means(problem: Problem, given: Tensor) -> Problem:
    """Subtracts a regression on `given` from each continuous side.

    Subtracting any function of z leaves I(x; y | z) as it is. It spares the estimator from having
    to tell apart what z explains, which nearest neighbours do badly.
    """
    x, y, _ = problem.sample
    values = standardised(given)
    sides = []
    for rows in (x, y):
        if not _is_discrete(rows):
            smoother = fit_smoothers(values, [rows], problem.generator)[0]
            rows = standardised(smoother.residuals(rows))
        sides.append(rows)
    return problem._replace(sample=Sample(sides[0], sides[1], None))


def _is_discrete(rows: Tensor) -> bool:
    """Returns whether any column has only a few values, which a subtraction would smear."""
    return _inputs.is_labels(rows) or any(len(column.unique()) <= 10 for column in rows.T)


def _continuous_width(*sides: Tensor) -> int:
    return sum(rows.shape[1] for rows in sides if not _inputs.is_labels(rows))


def _by_neighbours(problem: Problem, given: Tensor, model: KSG) -> Outcome:
    sides = (problem.sample.x, problem.sample.y, _normal_scores(given))
    x, y, scores = (without_ties(rows, problem.generator) for rows in sides)
    n = len(x)
    value = conditional_ksg(x, y, scores, model.neighbours)
    parts = max(2, min(_MOST_PARTS, n // _FEWEST_ROWS_IN_A_PART))
    by_part = [
        conditional_ksg(x[part::parts], y[part::parts], scores[part::parts], model.neighbours)
        for part in range(parts)
    ]
    stderr = fitting.standard_error(torch.tensor(by_part))
    doubt = doubts.near_ceiling(value, max(1, n // model.neighbours), doubts.KSG_MARGIN)
    if doubt is None:
        doubt = doubts.too_wide(value, _continuous_width(x, y, given))
    return Outcome(MIEstimate(value, stderr, "ksg", "neither"), doubt)


def _by_chain_rule(
    problem: Problem, given: Tensor, estimator: str | MIEstimator, options: dict[str, Any]
) -> Outcome:
    """Returns I(x, z; y) - I(z; y). A difference of two bounds is not a bound."""
    x, y, _ = problem.sample
    dim_y = problem.dim_y
    if _inputs.is_labels(x) and not _inputs.is_labels(y):
        x, y = y, x
        dim_y = problem.dim_x
    scores = _normal_scores(given)

    def against_y(rows: Tensor) -> Outcome:
        pair = problem._replace(sample=Sample(rows, y, None), dim_x=rows.shape[1], dim_y=dim_y)
        return run_estimator(pair, estimator, options)

    both, doubt = against_y(torch.cat([_inputs.one_hot(x, torch.float32), scores], 1))
    alone = against_y(scores).estimate
    stderr = math.hypot(both.stderr, alone.stderr)
    return Outcome(MIEstimate(both.value - alone.value, stderr, both.estimator, "neither"), doubt)


def _normal_scores(given: Tensor) -> Tensor:
    return prepare("given", given, width=given.shape[1]).rows
