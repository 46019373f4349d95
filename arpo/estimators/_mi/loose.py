"""Signs that an estimate is well below the truth, which its standard error cannot show."""

import math

import torch
from torch import Tensor

from arpo.estimators._mi import fitting
from arpo.estimators._mi.base import MIEstimator
from arpo.estimators._mi.fitting import Sample

# Within this many nats of its ceiling, InfoNCE has too few negatives to be tight.
CROWDED = 3.0
_NOTABLE = 0.1  # nats
_FEW_COLUMNS = 6


def near_ceiling(value: float, rivals: int, margin: float) -> str | None:
    ceiling = math.log(rivals)
    if value <= max(ceiling - margin, _NOTABLE):
        return None
    return f"it is near its ceiling of log({rivals}) = {ceiling:.2f}"


def short_of_rows(model: MIEstimator, train: Sample, test: Sample, parts: Tensor) -> str | None:
    """A critic that does better on its training rows would have learnt more from more of them."""
    seen = fitting.estimates(model, train.take(torch.arange(len(test.x))), len(parts))
    gap, error = float(seen.mean() - parts.mean()), fitting.standard_error(seen - parts)
    if parts.mean() <= _NOTABLE or gap <= max(_NOTABLE, 2 * error):
        return None
    return f"its critic scores {gap:.2f} higher on its training rows, so it needs more of them"


def too_wide(value: float, width: int) -> str | None:
    if width <= _FEW_COLUMNS or value <= _NOTABLE:
        return None
    return f"nearest neighbours miss much of the dependence among {width} columns"


def not_gaussian(value: float, sample: Sample) -> str | None:
    """By Mardia's kurtosis. Among many columns, a critic finds little beyond its Gaussian start."""
    if not (sample.x.is_floating_point() and sample.y.is_floating_point()) or value <= _NOTABLE:
        return None
    rows = torch.cat([sample.x, sample.y], -1).double()
    basis, scales, _ = torch.linalg.svd(rows - rows.mean(0), full_matrices=False)
    basis = basis[:, scales > 1e-6 * scales[0]]
    n, d = basis.shape
    normal = d * (d + 2) * (n - 1) / (n + 1)
    excess = float((n * basis.square().sum(-1)).square().mean()) - normal
    if d <= _FEW_COLUMNS or abs(excess) <= max(0.02 * normal, 5 * math.sqrt(8 * normal / n)):
        return None
    return f"the {d} columns are far from jointly Gaussian, and such dependence is hard to learn"
