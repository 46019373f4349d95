"""`estimate_mi`, and its rule for choosing an estimator."""

import math
from typing import Any

import torch
from torch import Tensor

from arpo.errors import ReliabilityWarning, notify, require
from arpo.estimators import _inputs
from arpo.estimators._groups import usable_groups
from arpo.estimators._mi import doubts
from arpo.estimators._mi.base import MIEstimator
from arpo.estimators._mi.columns import Variable, as_condition, as_quantity, prepare
from arpo.estimators._mi.counts import entropy
from arpo.estimators._mi.fitting import Sample
from arpo.estimators._mi.given_values import estimate_given_values
from arpo.estimators._mi.ksg import KSG
from arpo.estimators._mi.running import (
    MIEstimate,
    Outcome,
    Problem,
    run_estimator,
    run_ksg,
    takes_a_fitted_start,
)

_FEWEST_ROWS = 40
_FEWEST_TO_TRAIN = 500
_MOST_NEIGHBOUR_ROWS = 10_000  # where KSG is a second opinion, since its time is quadratic
_NEAR_ENTROPY = 0.1  # nats


def estimate_mi(
    x: Any,
    y: Any,
    estimator: str | MIEstimator | None = None,
    *,
    given: Any = None,
    seed: int = 0,
    **options: Any,
) -> MIEstimate:
    """Estimates the mutual information between two variables, from a sample of rows.

    Each numeric column is mapped to normal scores, which leaves MI as it is. An estimator that
    learns is trained on 65% of the rows, stopped early on 10%, and scored on the other 25%.

    With no estimator named, the rule is:

    1. Under 500 rows, or between two sets of labels, "ksg".
    2. Otherwise "infonce", from a critic that starts as the best Gaussian fit, or for labels
       as a linear classifier.
    3. If neither variable is labels, they do not both have discrete columns, and training did not
       improve on that start by two standard errors, "gaussian" on all the rows. It has no ceiling.
    4. For one column a side, "ksg" on their ranks if that is higher by two standard errors.

    Given continuous values, a regression on them is first subtracted from x and y. The result is
    "gaussian" on the residuals, or a conditional "ksg" if that is higher by two standard errors or
    a side is discrete. Labels among more than six columns get "infonce", as I(x, z; y) - I(z; y).
    Any other named estimator is used in that way too.

    The value never exceeds the entropy of a discrete side. Where there are signs that it is well
    below the truth, a `ReliabilityWarning` says so.

    Args:
        x: A tensor, array, list, series or data frame, with a row for each observation. One column
            of names is labels. So are numbers of any dtype, if they have at most 100 distinct rows
            and ten observations for each.
        y: The same.
        estimator: A name from `mi_estimators`, or a built estimator, of which a copy is trained.
        given: Labels or continuous values to condition on. One column of names or integers is
            labels, and so are floats with few distinct rows.
        seed: For the split and the training.
        **options: For a named estimator.

    Example:
        >>> coin = torch.arange(1000) % 2
        >>> round(estimate_mi(coin, coin).value, 3)
        0.693
    """
    require(
        isinstance(estimator, str) or not options,
        f"The options {list(options)} need a named estimator.",
    )
    if isinstance(estimator, MIEstimator):
        x = prepare("x", x, width=estimator.dim_x)
        y = prepare("y", y, width=estimator.dim_y)
    else:
        x = prepare("x", x)
        y = prepare("y", y)
    _inputs.paired_rows(x.rows, y.rows, _FEWEST_ROWS)
    # Where the default rule trains a critic, it is InfoNCE's.
    may_fit_a_start = takes_a_fitted_start("infonce" if estimator is None else estimator)
    if may_fit_a_start and not options and _inputs.is_labels(x.rows):
        x, y = y, x  # MI is symmetric, and the critic classifies y

    labels = None
    values = None
    dim_given = 0
    group_doubt = None
    if given is not None:
        condition = as_condition(given)
        require(
            len(condition) == len(x.rows),
            f"given has {len(condition)} rows, but x and y have {len(x.rows)}.",
        )
        if _inputs.is_labels(condition):
            labels = condition
            dim_given = int(labels.max()) + 1
            group_doubt = doubts.small_groups(usable_groups(labels))
        else:
            values = condition
    generator = torch.Generator().manual_seed(seed)
    order = torch.randperm(len(x.rows), generator=generator)
    sample = Sample(x.rows, y.rows, labels).take(order)
    problem = Problem(sample, x.width, y.width, dim_given, generator, seed)

    if values is not None:
        result, doubt = estimate_given_values(problem, values[order], estimator, options)
    elif estimator is None:
        result, doubt = _by_default_rule(problem, both_have_ties=x.has_ties and y.has_ties)
    else:
        result, doubt = run_estimator(problem, estimator, options)
    if doubt is None:
        doubt = group_doubt
    ceiling = _entropy_ceiling(x, y, labels)
    if result.value >= ceiling:
        return result._replace(value=ceiling)
    if doubt and result.value < ceiling - _NEAR_ENTROPY:
        notify(
            f"{result.estimator} gave {result.value:.2f} nats, which is likely only a lower bound: "
            f"{doubt}. The true value may be far higher than the standard error suggests.",
            ReliabilityWarning,
        )
        return result._replace(bound="lower")
    return result


def _entropy_ceiling(x: Variable, y: Variable, given: Tensor | None) -> float:
    """Returns the most that MI can be: the least entropy of a discrete side, or else infinity."""
    ceiling = math.inf
    for side in (x, y):
        if side.codes is None:
            continue
        if given is None:
            ceiling = min(ceiling, entropy(side.codes))
        else:
            ceiling = min(ceiling, entropy(side.codes, given) - entropy(given))
    return ceiling


def _by_default_rule(problem: Problem, *, both_have_ties: bool) -> Outcome:
    """Chooses an estimator and runs it, by the four steps that `estimate_mi` lists."""
    sample = problem.sample
    n = len(sample.x)
    x_is_labels = _inputs.is_labels(sample.x)
    y_is_labels = _inputs.is_labels(sample.y)
    is_continuous = not (x_is_labels or y_is_labels)
    trains_a_critic = n >= _FEWEST_TO_TRAIN and not (x_is_labels and y_is_labels)
    # A discrete column that both sides share has a correlation of 1, but a finite MI.
    allow_gaussian = (
        is_continuous
        and not both_have_ties
        and sample.given is None
        and n >= 10 * (problem.dim_x + problem.dim_y)
    )
    name = "infonce" if trains_a_critic else "ksg"
    result, doubt = run_estimator(problem, name, {}, allow_gaussian=allow_gaussian)

    # Many labels may be a rounded quantity, whose order the first estimate did not use.
    x = as_quantity(sample.x)
    y = as_quantity(sample.y)
    has_unused_order = x is not sample.x or y is not sample.y
    one_column_each = x.shape[1] == y.shape[1] == 1
    if one_column_each and (has_unused_order or (trains_a_critic and is_continuous)):
        subset = Sample(x, y, sample.given).take(slice(_MOST_NEIGHBOUR_ROWS))
        by_ksg = run_ksg(KSG(), "ksg", problem._replace(sample=subset))
        error = math.hypot(by_ksg.estimate.stderr, result.stderr)
        if by_ksg.estimate.value > result.value + 2 * error:
            return by_ksg
    if doubt is None:
        doubt = doubts.not_gaussian(result.value, sample)
    return Outcome(result, doubt)
