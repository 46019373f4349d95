"""`estimate_mi`: from raw data to a number."""

import copy
import functools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from arpo._seeding import seeded
from arpo.errors import notify, require
from arpo.estimators import _inputs
from arpo.estimators._mi import fitting
from arpo.estimators._mi.base import MIEstimator, build_estimator, mi_estimators
from arpo.estimators._mi.classifier_start import ClassifierStart
from arpo.estimators._mi.columns import prepare
from arpo.estimators._mi.fitting import Sample
from arpo.estimators._mi.gaussian_start import GaussianStart
from arpo.estimators._mi.infonce import InfoNCE

_FEWEST_ROWS = 40
_FEWEST_TO_TRAIN = 500
_SHARES = (0.65, 0.1)  # train and validate; the rest is scored
_CEILING_MARGIN = 1.5
# Within this many nats of its ceiling InfoNCE loses more than it could gain from overfitting the
# training rows' y, so those join the negatives.
_CROWDED = 3.0
_MOST_EXTRA_RIVALS = 16_384


class MIEstimate(NamedTuple):
    """`value` is in nats. `stderr` is its sampling error, and says nothing of bias."""

    value: float
    stderr: float
    estimator: str
    bound: str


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

    1. Under 500 rows, "ksg".
    2. Otherwise "infonce", from a critic that starts as the best Gaussian fit, or for labels
       as a linear classifier.
    3. If neither variable is labels, and training did not improve on that start by two standard
       errors, "gaussian" on all the rows. It has no ceiling.

    Args:
        x: A tensor, array, list, series or data frame, with a row for each observation. One
            column of names, booleans or up to 100 distinct integers is labels.
        y: The same.
        estimator: A name from `mi_estimators`, or a built estimator, of which a copy is trained.
        given: Labels to condition on.
        seed: For the split and the training.
        **options: For a named estimator.
    """
    require(
        isinstance(estimator, str) or not options,
        f"The options {list(options)} need a named estimator.",
    )
    (x, dim_x), (y, dim_y) = prepare("x", x), prepare("y", y)
    _inputs.paired_rows(x, y, _FEWEST_ROWS)
    if estimator in (None, "infonce") and not options and _inputs.is_labels(x):
        x, y, dim_x, dim_y = y, x, dim_y, dim_x  # MI is symmetric, and the critic classifies y
    dim_given = 0
    if given is not None:
        given, dim_given = prepare("given", given)
        given = given.squeeze(-1)
        _inputs.check_given(given, len(x))
    generator = torch.Generator().manual_seed(seed)
    sample = Sample(x, y, given).take(torch.randperm(len(x), generator=generator))
    ends = [round(len(x) * share) for share in (_SHARES[0], sum(_SHARES))]
    train, validation, test = (
        sample.take(slice(*rows)) for rows in ((ends[0],), ends, (ends[1], None))
    )

    automatic = estimator is None
    if estimator is None:
        estimator = "infonce" if len(x) >= _FEWEST_TO_TRAIN else "ksg"
    continuous = not (_inputs.is_labels(x) or _inputs.is_labels(y) or dim_given)
    if isinstance(estimator, str):
        name = estimator
        mi_estimators.check_options(name, options)
        if name == "infonce" and not (options or dim_given or _inputs.is_labels(x)):
            with seeded(seed), torch.enable_grad():
                options = {"critic": _fitted_critic(train, validation, dim_y)}
        factory = functools.partial(mi_estimators.get(name), **options)
        model = build_estimator(factory, dim_x, dim_y, dim_given=dim_given, seed=seed)
    else:
        name, model = type(estimator).__name__, copy.deepcopy(estimator).cpu()
    if not list(model.parameters()):
        return _closed_form(model, name, sample, dim_x + dim_y)

    start = copy.deepcopy(model)
    with torch.enable_grad():
        fitting.fit(model, train, validation, generator)
    parts = fitting.spread_estimates(model, test, 32)
    if automatic and continuous and len(x) >= 10 * (dim_x + dim_y):
        gain = parts - fitting.spread_estimates(start, test, 32)
        if gain.mean() <= 2 * fitting.standard_error(gain):
            return _closed_form(mi_estimators.create("gaussian"), "gaussian", sample, dim_x + dim_y)
    batches = math.ceil(len(test.x) / fitting.scoring_rows(model))
    value = float(fitting.estimates(model, test, batches).mean())
    if isinstance(model, InfoNCE):
        rivals = max(1, len(test.x) // batches // max(1, dim_given))
        if isinstance(model.critic, GaussianStart) and value > math.log(rivals) - _CROWDED:
            others = torch.cat([validation.y, train.y])[:_MOST_EXTRA_RIVALS]
            value, rivals = _with_more_rivals(model.critic, test, others)
        _check_ceiling(value, rivals)
    return MIEstimate(value, fitting.standard_error(parts), name, model.bound)


def _fitted_critic(train: Sample, validation: Sample, dim_y: int) -> torch.nn.Module:
    if _inputs.is_labels(train.y):
        return ClassifierStart((train.x, train.y), (validation.x, validation.y), dim_y)
    return GaussianStart(train.x, train.y)


def _closed_form(model: MIEstimator, name: str, sample: Sample, width: int) -> MIEstimate:
    value = float(fitting.estimates(model, sample, 1))
    parts = fitting.spread_estimates(model, sample, max(20, 4 * width))
    return MIEstimate(value, fitting.standard_error(parts), name, model.bound)


@torch.no_grad()
def _with_more_rivals(critic: torch.nn.Module, test: Sample, others: Tensor) -> tuple[float, int]:
    """InfoNCE on the held-out pairs, with more values of y as negatives, and their number."""
    parts = test.split(math.ceil(len(test.x) / 4096))
    terms = []
    for x, y, _ in parts:
        pool = torch.cat([y, others])
        for start in range(0, len(x), 512):
            scores = critic(x[start : start + 512], pool)
            terms.append(scores.diagonal(start) - scores.logsumexp(-1) + math.log(len(pool)))
    return float(torch.cat(terms).mean()), len(parts[-1].y) + len(others)


def _check_ceiling(value: float, rows: int) -> None:
    ceiling = math.log(rows)
    if value > ceiling - _CEILING_MARGIN:
        notify(
            f"InfoNCE gave {value:.2f} nats, near its ceiling of log({rows}) = {ceiling:.2f}. "
            "The true value may be far higher."
        )
