"""How much more rows change a closed-form fit."""

import torch
from torch import Tensor

from arpo.heads._ridge import Linear, Ridge
from arpo.heads._rows import Rows


def refit_change(rows: Rows, trained_on: int, logits: Tensor, penalty: float) -> Linear:
    """Returns the fit to all the rows, minus the fit to the first `trained_on` of them.

    The difference is scaled to match `logits`, which the head to be changed gives for `rows`.
    """
    before = Ridge(rows[torch.arange(trained_on)]).solve(penalty)
    after = Ridge(rows).solve(penalty)
    scores = _deviations(before(rows.features), rows.counts)
    logits = _deviations(logits, rows.counts)
    if rows.has_classes:  # one factor for all labels, as softmax ignores what they have in common
        scores = scores - scores.mean(1, keepdim=True)
        factor = (scores * logits).sum() / scores.square().sum().clamp_min(1e-30)
    else:
        factor = (scores * logits).sum(0) / scores.square().sum(0).clamp_min(1e-30)
    bias = after.bias - before.bias
    if rows.has_classes:  # a label with no training rows has no fit to move
        bias = bias * (rows.labels[:trained_on].bincount(minlength=rows.outputs) > 0)
    return Linear(factor * (after.weight - before.weight), factor * bias)


def _deviations(values: Tensor, counts: Tensor) -> Tensor:
    """Centres the values, and scales each row so that plain least squares on them is weighted."""
    mean = (counts[:, None] * values).mean(0) / counts.mean()
    return counts.sqrt()[:, None] * (values - mean)
