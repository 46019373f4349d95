"""Moves a decision to the best F1, or to a stated precision, by scores on held-out rows."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

_FEWEST_FOR_A_THRESHOLD = 20  # rows with the label
# A tie goes to the first, which is the nearest to a half.
_GRID = sorted((step / 20 for step in range(2, 17)), key=lambda chance: abs(chance - 0.5))
_WIDEST_CUT = 14.0  # in logits; beyond it a float32 probability cannot hold the threshold


class Cut(NamedTuple):
    """A label is given where its score is above `value`. The others are on the held-out rows."""

    value: float
    precision: float
    recall: float


def best_cut(scores: Tensor, truth: Tensor, weights: Tensor, precision: float | None) -> Cut:
    """Finds the cut with the best F1.

    With `precision`, it is the lowest cut that reaches it, or else the most precise one.
    """
    scores, order = scores.clamp(-_WIDEST_CUT, _WIDEST_CUT).sort(descending=True)
    hits = (weights * truth)[order].cumsum(0)
    given = weights[order].cumsum(0)
    below = torch.cat([scores[1:], scores[-1:] - 1])
    possible = scores > below  # no cut parts equal scores
    precisions = hits / given
    if precision is None:
        merits = hits / (given + hits[-1])
    elif (precisions[possible] >= precision).any():
        merits = hits.where(precisions >= precision, -1.0)
    else:
        merits = precisions
    best = merits.where(possible, -1.0).argmax()
    value = (scores[best] + below[best]) / 2
    return Cut(float(value), float(precisions[best]), float(hits[best] / hits[-1].clamp_min(1e-30)))


def class_thresholds(
    logits: Tensor, labels: Tensor, weights: Tensor, moved: Sequence[int], precision: float | None
) -> tuple[list[float], dict[int, Cut]]:
    """Returns thresholds for argmax(probabilities / thresholds), and each `moved` label's cut.

    They sum to 1, so with two labels each is the probability above which its label is given.
    """
    handicaps = logits.new_zeros(logits.shape[1])
    cuts = {}
    # One label's cut changes the rivals of the next, so several are set twice.
    rounds = 2 if len(moved) > 1 else 1
    for label in list(moved) * rounds:
        rivals = (logits - handicaps).index_fill(1, torch.tensor(label), -torch.inf).amax(1)
        cuts[label] = best_cut(logits[:, label] - rivals, labels == label, weights, precision)
        handicaps[label] = cuts[label].value
    return handicaps.softmax(0).tolist(), cuts


def multi_label_thresholds(chances: Tensor, targets: Tensor, weights: Tensor) -> list[float]:
    """Returns each label's threshold of best F1. Labels with few rows share the best common one."""
    given = chances > torch.tensor(_GRID)[:, None, None]
    hits = (given * targets * weights[:, None]).sum(1)
    sizes = ((given + targets) * weights[:, None]).sum(1)
    shared = (hits.sum(1) / sizes.sum(1).clamp_min(1e-30)).argmax()
    by_label = (hits / sizes.clamp_min(1e-30)).argmax(0)
    best = torch.where(targets.sum(0) >= _FEWEST_FOR_A_THRESHOLD, by_label, shared)
    return [_GRID[index] for index in best.tolist()]
