"""`estimate_mi`: from raw data to a number."""

import copy
import functools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from arpo._torch import seeded
from arpo.errors import ReliabilityWarning, notify, require
from arpo.estimators import _inputs
from arpo.estimators._mi import fitting, loose
from arpo.estimators._mi.base import MIEstimator, build_estimator, mi_estimators
from arpo.estimators._mi.classifier_start import ClassifierStart
from arpo.estimators._mi.columns import as_quantity, prepare, without_ties
from arpo.estimators._mi.counts import entropy
from arpo.estimators._mi.fitting import Sample
from arpo.estimators._mi.gaussian_start import GaussianStart
from arpo.estimators._mi.ksg import KSG

_FEWEST_ROWS = 40
_FEWEST_TO_TRAIN = 500
_SHARES = (0.65, 0.1)  # train and validate; the rest is scored
_MOST_NEIGHBOUR_ROWS = 10_000  # of those that check a critic, since they cost their square
_MOST_EXTRA_RIVALS = 16_384
_NEIGHBOUR_MARGIN, _NEAR_ENTROPY = 1.0, 0.1  # nats


class MIEstimate(NamedTuple):
    """`value` is in nats. `stderr` is its sampling error, and says nothing of bias.

    `bound` is the estimator's own, or "lower" where the value came with a notice that it is low.

    Example:
        >>> x, noise = torch.randn(2, 200, 3)
        >>> value, stderr, estimator, bound = estimate_mi(x[:, 0], noise[:, 0])
    """

    value: float
    stderr: float
    estimator: str
    bound: str


class _Problem(NamedTuple):
    sample: Sample  # shuffled
    dim_x: int
    dim_y: int
    dim_given: int
    generator: torch.Generator
    seed: int


# An estimate, and any reason to think that it is too low.
_Outcome = tuple[MIEstimate, str | None]


def estimate_mi(
    x: Any,
    y: Any,
    estimator: str | MIEstimator | None = None,
    *,
    given: Any = None,
    seed: int = 0,
    **options: Any,
) -> MIEstimate:
    """The mutual information between two variables, from a sample of rows.

    Each numeric column is mapped to normal scores, which leaves MI as it is. An estimator that
    learns is trained on 65% of the rows, stopped early on 10%, and scored on the other 25%.

    With no estimator named, the rule is:

    1. Under 500 rows, or between two sets of labels, "ksg".
    2. Otherwise "infonce", from a critic that starts as the best Gaussian fit, or for labels
       as a linear classifier.
    3. If neither variable is labels, they do not both have discrete columns, and training did not
       improve on that start by two standard errors, "gaussian" on all the rows. It has no ceiling.
    4. For one column a side, "ksg" on their ranks if that is higher by two standard errors.

    The value never exceeds the entropy of a discrete side. Where there are signs that it is well
    below the truth, an `ArpoWarning` says so.

    Args:
        x: A tensor, array, list, series or data frame, with a row for each observation. One column
            of names is labels. So are numbers of any dtype, if they have at most 100 distinct rows
            and ten observations for each.
        y: The same.
        estimator: A name from `mi_estimators`, or a built estimator, of which a copy is trained.
        given: Labels to condition on.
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
    built = estimator if isinstance(estimator, MIEstimator) else None
    a = prepare("x", x, width=built.dim_x if built else None)
    b = prepare("y", y, width=built.dim_y if built else None)
    _inputs.paired_rows(a.rows, b.rows, _FEWEST_ROWS)
    if _takes_a_fitted_start(estimator or "infonce") and not options and _inputs.is_labels(a.rows):
        a, b = b, a  # MI is symmetric, and the critic classifies y
    dim_given = 0
    if given is not None:
        given, dim_given, *_ = prepare("given", given, rows_per_class=2)
        given = given.squeeze(-1)
        _inputs.check_given(given, len(a.rows))
    generator = torch.Generator().manual_seed(seed)
    sample = Sample(a.rows, b.rows, given).take(torch.randperm(len(a.rows), generator=generator))
    problem = _Problem(sample, a.width, b.width, dim_given, generator, seed)

    if estimator is None:
        result, doubt = _by_the_rule(problem, tied=a.has_ties and b.has_ties)
    else:
        result, doubt = _estimate(problem, estimator, options, or_gaussian=False)
    known = [] if given is None else [given]
    most = min(
        (entropy(side.codes, *known) for side in (a, b) if side.codes is not None), default=math.inf
    ) - sum(map(entropy, known))
    if result.value >= most:
        return result._replace(value=most)
    if doubt and result.value < most - _NEAR_ENTROPY:
        notify(
            f"{result.estimator} gave {result.value:.2f} nats, which is likely only a lower bound: "
            f"{doubt}. The true value may be far higher than the standard error suggests.",
            ReliabilityWarning,
        )
        return result._replace(bound="lower")
    return result


def _by_the_rule(problem: _Problem, *, tied: bool) -> _Outcome:
    sample, width = problem.sample, problem.dim_x + problem.dim_y
    labels = [_inputs.is_labels(rows) for rows in (sample.x, sample.y)]
    continuous, trained = not any(labels), len(sample.x) >= _FEWEST_TO_TRAIN and not all(labels)
    # A discrete column that both sides share has a correlation of 1, but a finite MI.
    or_gaussian = continuous and not (tied or problem.dim_given) and len(sample.x) >= 10 * width
    result, doubt = _estimate(problem, "infonce" if trained else "ksg", {}, or_gaussian=or_gaussian)
    # Many labels may be a rounded quantity, whose order the first estimate did not use.
    x, y = (as_quantity(rows) for rows in (sample.x, sample.y))
    ordered = x is not sample.x or y is not sample.y
    if x.shape[1] == y.shape[1] == 1 and (ordered or (trained and continuous)):
        few = Sample(x, y, sample.given).take(slice(_MOST_NEIGHBOUR_ROWS))
        rival, its_doubt = _by_neighbours(KSG(), "ksg", problem._replace(sample=few))
        if rival.value > result.value + 2 * math.hypot(rival.stderr, result.stderr):
            return rival, its_doubt
    return result, doubt or loose.not_gaussian(result.value, sample)


def _estimate(
    problem: _Problem, estimator: str | MIEstimator, options: dict[str, Any], *, or_gaussian: bool
) -> _Outcome:
    sample, dim_x, dim_y, dim_given, generator, seed = problem
    ends = [round(len(sample.x) * share) for share in (_SHARES[0], sum(_SHARES))]
    train, validation, test = (
        sample.take(slice(*rows)) for rows in ((ends[0],), ends, (ends[1], None))
    )
    if isinstance(estimator, str):
        name = estimator
        mi_estimators.check_options(name, options)
        if _takes_a_fitted_start(name) and not (
            options or dim_given or _inputs.is_labels(sample.x)
        ):
            with seeded(seed), torch.enable_grad():
                options = {"critic": _fitted_critic(train, validation, dim_y)}
        factory = functools.partial(mi_estimators.get(name), **options)
        model = build_estimator(factory, dim_x, dim_y, dim_given=dim_given, seed=seed)
    else:
        name, model = type(estimator).__name__, copy.deepcopy(estimator).cpu()
    if isinstance(model, KSG):
        return _by_neighbours(model, name, problem)
    if not list(model.parameters()):
        return _closed_form(model, name, sample, dim_x + dim_y), None

    start = copy.deepcopy(model)
    with torch.enable_grad():
        fitting.fit(model, train, validation, generator)
    parts = fitting.spread_estimates(model, test, 32)
    if or_gaussian:
        gain = parts - fitting.spread_estimates(start, test, 32)
        if gain.mean() <= 2 * fitting.standard_error(gain):
            gaussian = mi_estimators.create("gaussian")
            return _closed_form(gaussian, "gaussian", sample, dim_x + dim_y), None
    batches = math.ceil(len(test.x) / fitting.scoring_rows(model))
    value, doubt = float(fitting.estimates(model, test, batches).mean()), None
    if model.has_ceiling:
        rivals = max(1, len(test.x) // batches // max(1, dim_given))
        # So near its ceiling it loses more than it could gain from overfitting the training rows'
        # y, so those join the negatives.
        if (
            isinstance(options.get("critic"), GaussianStart)
            and value > math.log(rivals) - loose.CROWDED
        ):
            others = torch.cat([validation.y, train.y])[:_MOST_EXTRA_RIVALS]
            value, rivals = _with_more_rivals(model, test, others) or (value, rivals)
        doubt = loose.near_ceiling(value, rivals, loose.CROWDED)
    if model.bound != "upper":
        doubt = doubt or loose.short_of_rows(model, train, test, parts)
    return MIEstimate(value, fitting.standard_error(parts), name, model.bound), doubt


def _by_neighbours(model: KSG, name: str, problem: _Problem) -> _Outcome:
    x, y, given = problem.sample
    sample = Sample(without_ties(x, problem.generator), without_ties(y, problem.generator), given)
    width = sum(rows.shape[1] for rows in (x, y) if not _inputs.is_labels(rows))
    result = _closed_form(model, name, sample, width or problem.dim_x + problem.dim_y)
    if not width:
        return result, None
    # Its ceiling is where a row's neighbours in one side are just its neighbours in both.
    groups = max(1, len(x) // model.neighbours // max(1, problem.dim_given))
    doubt = loose.near_ceiling(result.value, groups, _NEIGHBOUR_MARGIN)
    return result, doubt or loose.too_wide(result.value, width)


def _fitted_critic(train: Sample, validation: Sample, dim_y: int) -> torch.nn.Module:
    if _inputs.is_labels(train.y):
        return ClassifierStart((train.x, train.y), (validation.x, validation.y), dim_y)
    return GaussianStart(train.x, train.y)


def _closed_form(model: MIEstimator, name: str, sample: Sample, width: int) -> MIEstimate:
    value = float(fitting.estimates(model, sample, 1))
    parts = fitting.spread_estimates(model, sample, max(20, 4 * width))
    return MIEstimate(value, fitting.standard_error(parts), name, model.bound)


@torch.no_grad()
def _with_more_rivals(model: MIEstimator, test: Sample, others: Tensor) -> tuple[float, int] | None:
    """The estimate on the held-out pairs with more values of y as negatives, and their number."""
    parts = test.split(math.ceil(len(test.x) / 4096))
    terms = [
        own for x, y, _ in parts if (own := model.with_more_negatives(x, y, others)) is not None
    ]
    return (float(torch.cat(terms).mean()), len(parts[-1].y) + len(others)) if terms else None


def _takes_a_fitted_start(name: str | MIEstimator | None) -> bool:
    return isinstance(name, str) and getattr(mi_estimators.get(name), "ignores_row_offsets", False)
