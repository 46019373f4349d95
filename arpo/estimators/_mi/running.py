"""Runs one estimator on prepared data: splits the rows, trains it, and scores it."""

import copy
import functools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from arpo._torch import seeded
from arpo.estimators import _inputs
from arpo.estimators._mi import doubts, fitting
from arpo.estimators._mi.base import MIEstimator, build_estimator, mi_estimators
from arpo.estimators._mi.classifier_start import ClassifierStart
from arpo.estimators._mi.columns import without_ties
from arpo.estimators._mi.fitting import Sample
from arpo.estimators._mi.gaussian_start import GaussianStart
from arpo.estimators._mi.ksg import KSG

_TRAIN_SHARE = 0.65
_VALIDATION_SHARE = 0.1
# The test rows are scored in parts, whose spread gives a standard error.
_FEWEST_ROWS_IN_A_PART = 32
_MOST_EXTRA_NEGATIVES = 16_384


class MIEstimate(NamedTuple):
    """What `estimate_mi` returns.

    Attributes:
        value: The mutual information, in nats.
        stderr: Its sampling error, which says nothing of bias.
        estimator: The name of the estimator that gave it.
        bound: The estimator's own, or "lower" where the value came with a warning that it is low.

    Example:
        >>> x, noise = torch.randn(2, 200, 3)
        >>> value, stderr, estimator, bound = estimate_mi(x[:, 0], noise[:, 0])
    """

    value: float
    stderr: float
    estimator: str
    bound: str


class Problem(NamedTuple):
    """The shuffled data, and what an estimator needs to know about it."""

    sample: Sample
    dim_x: int
    dim_y: int
    dim_given: int
    generator: torch.Generator
    seed: int


class _Splits(NamedTuple):
    train: Sample
    validation: Sample
    test: Sample


class Outcome(NamedTuple):
    estimate: MIEstimate
    doubt: str | None = None  # a reason to think that the estimate is too low


def run_estimator(
    problem: Problem,
    estimator: str | MIEstimator,
    options: dict[str, Any],
    *,
    allow_gaussian: bool = False,
) -> Outcome:
    """Runs one estimator, and trains it first if it has weights.

    With `allow_gaussian`, the Gaussian estimate stands in if training gains nothing clear.
    """
    splits = _split(problem.sample)
    width = problem.dim_x + problem.dim_y
    if isinstance(estimator, str):
        name = estimator
        mi_estimators.check_options(name, options)
        if not options:
            options = _default_options(name, problem, splits)
        factory = functools.partial(mi_estimators.get(name), **options)
        model = build_estimator(
            factory, problem.dim_x, problem.dim_y, dim_given=problem.dim_given, seed=problem.seed
        )
    else:
        name = type(estimator).__name__
        model = copy.deepcopy(estimator).cpu()
    if isinstance(model, KSG):
        return run_ksg(model, name, problem)
    if not list(model.parameters()):
        return Outcome(_on_all_rows(model, name, problem.sample, width))

    untrained = copy.deepcopy(model)
    with torch.enable_grad():
        fitting.fit(model, splits.train, splits.validation, problem.generator)
    by_part = fitting.spread_estimates(model, splits.test, _FEWEST_ROWS_IN_A_PART)
    if allow_gaussian:
        gain = by_part - fitting.spread_estimates(untrained, splits.test, _FEWEST_ROWS_IN_A_PART)
        if gain.mean() <= 2 * fitting.standard_error(gain):
            gaussian = mi_estimators.create("gaussian")
            return Outcome(_on_all_rows(gaussian, "gaussian", problem.sample, width))

    has_gaussian_start = isinstance(options.get("critic"), GaussianStart)
    value, doubt = _on_test_rows(
        model, splits, problem.dim_given, may_add_negatives=has_gaussian_start
    )
    if doubt is None and model.bound != "upper":
        doubt = doubts.short_of_rows(model, splits.train, splits.test, by_part)
    return Outcome(MIEstimate(value, fitting.standard_error(by_part), name, model.bound), doubt)


def _split(sample: Sample) -> _Splits:
    train_end = round(len(sample.x) * _TRAIN_SHARE)
    validation_end = round(len(sample.x) * (_TRAIN_SHARE + _VALIDATION_SHARE))
    return _Splits(
        train=sample.take(slice(train_end)),
        validation=sample.take(slice(train_end, validation_end)),
        test=sample.take(slice(validation_end, None)),
    )


def takes_a_fitted_start(estimator: str | MIEstimator) -> bool:
    """Returns whether this names an estimator whose critic can start from a fit to the data."""
    if not isinstance(estimator, str):
        return False
    return getattr(mi_estimators.get(estimator), "ignores_row_offsets", False)


def _default_options(name: str, problem: Problem, splits: _Splits) -> dict[str, Any]:
    """Returns options with a critic that starts from a fit, where the estimator can use one."""
    sample = problem.sample
    if not takes_a_fitted_start(name) or sample.given is not None or _inputs.is_labels(sample.x):
        return {}
    with seeded(problem.seed), torch.enable_grad():
        if _inputs.is_labels(sample.y):
            return {"critic": ClassifierStart(splits.train, splits.validation, problem.dim_y)}
        return {"critic": GaussianStart(splits.train.x, splits.train.y)}


def run_ksg(model: KSG, name: str, problem: Problem) -> Outcome:
    """Runs KSG on all the rows, with their ties broken at random."""
    x, y, given = problem.sample
    sample = Sample(without_ties(x, problem.generator), without_ties(y, problem.generator), given)
    continuous_width = sum(rows.shape[1] for rows in (x, y) if not _inputs.is_labels(rows))
    if continuous_width == 0:
        return Outcome(_on_all_rows(model, name, sample, problem.dim_x + problem.dim_y))
    result = _on_all_rows(model, name, sample, continuous_width)
    # KSG reaches its ceiling where a row's neighbours in one side are its neighbours in both.
    neighbourhoods = max(1, len(x) // model.neighbours // max(1, problem.dim_given))
    doubt = doubts.near_ceiling(result.value, neighbourhoods, doubts.KSG_MARGIN)
    if doubt is None:
        doubt = doubts.too_wide(result.value, continuous_width)
    return Outcome(result, doubt)


def _on_all_rows(model: MIEstimator, name: str, sample: Sample, width: int) -> MIEstimate:
    """Returns the estimate of a model that needs no training. `width` counts all the columns."""
    value = float(fitting.estimates(model, sample, 1))
    by_part = fitting.spread_estimates(model, sample, max(20, 4 * width))
    return MIEstimate(value, fitting.standard_error(by_part), name, model.bound)


def _on_test_rows(
    model: MIEstimator, splits: _Splits, dim_given: int, *, may_add_negatives: bool
) -> tuple[float, str | None]:
    """Returns a trained model's estimate, and a doubt if that is near the model's ceiling."""
    test = splits.test
    batches = math.ceil(len(test.x) / fitting.scoring_rows(model))
    value = float(fitting.estimates(model, test, batches).mean())
    if not model.has_ceiling:
        return value, None
    candidates = max(1, len(test.x) // batches // max(1, dim_given))
    # So near its ceiling, the model loses more than it could gain from having overfitted the
    # training rows' y. Those therefore join the negatives.
    if may_add_negatives and value > math.log(candidates) - doubts.INFONCE_MARGIN:
        negatives = torch.cat([splits.validation.y, splits.train.y])[:_MOST_EXTRA_NEGATIVES]
        with_more = _with_more_negatives(model, test, negatives)
        if with_more is not None:
            value, candidates = with_more
    return value, doubts.near_ceiling(value, candidates, doubts.INFONCE_MARGIN)


@torch.no_grad()
def _with_more_negatives(
    model: MIEstimator, test: Sample, negatives: Tensor
) -> tuple[float, int] | None:
    """Returns the estimate with these further negatives, and how many values of y each x faced.

    A model that cannot take further negatives gives None.
    """
    batches = test.split(math.ceil(len(test.x) / fitting.MOST_SCORED_ROWS))
    terms = []
    for batch in batches:
        batch_terms = model.with_more_negatives(batch.x, batch.y, negatives)
        if batch_terms is None:
            return None
        terms.append(batch_terms)
    return float(torch.cat(terms).mean()), len(batches[-1].y) + len(negatives)
