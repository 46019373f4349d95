"""How well a model ranks each label's rows, which accuracy hides where the label is rare."""

from typing import Any

import numpy as np
from torch import Tensor

_RARE_SHARE = 0.2
_MAX_POINTS = 50


def average_precision(probabilities: Tensor, truth: Tensor) -> float | None:
    """Returns one label's average precision, or None if no row has it. Both are (rows,)."""
    from sklearn.metrics import average_precision_score

    if not truth.any():
        return None
    return round(float(average_precision_score(truth.numpy(), probabilities.numpy())), 4)


def rare_columns(truth: Tensor, *, multi_label: bool) -> list[int]:
    """Returns the labels that under a fifth of the rows have, from a (rows, labels) mask.

    Where each row has one label, a rare one is also at most half as common as the commonest. So
    none of 77 equal classes is rare.
    """
    shares = truth.double().mean(0)
    is_rare = (shares > 0) & (shares < _RARE_SHARE)
    if not multi_label:
        is_rare &= shares <= shares.max() / 2
    return is_rare.nonzero()[:, 0].tolist()


def curve(probabilities: Tensor, truth: Tensor) -> dict[str, Any]:
    """Returns the "precision" and "recall" of giving one label from each "threshold" up.

    Recall rises along the lists. They hold only points at which it does, and at most fifty.
    """
    from sklearn.metrics import precision_recall_curve

    precision, recall, thresholds = precision_recall_curve(truth.numpy(), probabilities.numpy())
    rises = np.flatnonzero(recall[:-1] > recall[1:])[::-1]
    evenly_spaced = np.linspace(0, len(rises) - 1, min(len(rises), _MAX_POINTS))
    kept = rises[evenly_spaced.round().astype(int)]
    return {
        "recall": recall[kept].round(4).tolist(),
        "precision": precision[kept].round(4).tolist(),
        "threshold": thresholds[kept].tolist(),
    }
