"""Signs that an estimate is well below the truth, which its standard error cannot show.

Each function returns a reason for doubt, worded to end a warning's sentence, or None.
"""

import math

import torch
from torch import Tensor

from arpo.estimators._mi import fitting
from arpo.estimators._mi.base import MIEstimator
from arpo.estimators._mi.fitting import Sample

# Within this many nats of its ceiling, an estimator has too few rows to be tight.
INFONCE_MARGIN = 3.0
KSG_MARGIN = 1.0
_NOTABLE = 0.1  # nats
_FEW_COLUMNS = 6
_FEW_ROWS = 20


def near_ceiling(value: float, candidates: int, margin: float) -> str | None:
    """Doubts a value within `margin` of log(candidates), which the estimator cannot exceed."""
    ceiling = math.log(candidates)
    if value <= max(ceiling - margin, _NOTABLE):
        return None
    return f"it is near its ceiling of log({candidates}) = {ceiling:.2f}"


def short_of_rows(model: MIEstimator, train: Sample, test: Sample, on_test: Tensor) -> str | None:
    """Doubts a critic that does better on its training rows, as more would have taught it more.

    `on_test` holds its estimates on disjoint parts of `test`.
    """
    as_many_rows = train.take(torch.arange(len(test.x)))
    on_train = fitting.estimates(model, as_many_rows, len(on_test))
    gap = float(on_train.mean() - on_test.mean())
    error = fitting.standard_error(on_train - on_test)
    if on_test.mean() <= _NOTABLE or gap <= max(_NOTABLE, 2 * error):
        return None
    return f"its critic scores {gap:.2f} higher on its training rows, so it needs more of them"


def small_groups(groups: list[Tensor]) -> str | None:
    """Doubts an estimate within groups of rows, if most of the rows are in small ones."""
    in_small = sum(len(rows) for rows in groups if len(rows) < _FEW_ROWS)
    if 2 * in_small <= sum(map(len, groups)):
        return None
    return f"most rows share their label in given with under {_FEW_ROWS} others"


def too_wide(value: float, width: int) -> str | None:
    """Doubts a nearest-neighbour estimate on more than a few columns."""
    if width <= _FEW_COLUMNS or value <= _NOTABLE:
        return None
    return f"nearest neighbours miss much of the dependence among {width} columns"


def not_gaussian(value: float, sample: Sample) -> str | None:
    """Doubts a value from many columns that fail Mardia's kurtosis test of joint normality.

    Among many columns, a critic finds little beyond its Gaussian start.
    """
    if not (sample.x.is_floating_point() and sample.y.is_floating_point()) or value <= _NOTABLE:
        return None
    rows = torch.cat([sample.x, sample.y], -1).double()
    basis, scales, _ = torch.linalg.svd(rows - rows.mean(0), full_matrices=False)
    basis = basis[:, scales > 1e-6 * scales[0]]
    n, d = basis.shape
    kurtosis = float((n * basis.square().sum(-1)).square().mean())
    expected = d * (d + 2) * (n - 1) / (n + 1)
    tolerance = max(0.02 * expected, 5 * math.sqrt(8 * expected / n))
    if d <= _FEW_COLUMNS or abs(kurtosis - expected) <= tolerance:
        return None
    return f"the {d} columns are far from jointly Gaussian, and such dependence is hard to learn"
