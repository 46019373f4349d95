"""A head from the labels' names alone."""

import torch
from torch import Tensor
from torch.nn import functional

from arpo.heads._ridge import Linear

_LEAD_OF_A_NAME = 12.0  # in logits, over the next label. Real texts then get modest probabilities.


def zero_shot_head(names: Tensor, unlabelled: Tensor | None) -> Linear:
    """Gives a text the label whose name is nearest.

    Texts lie to one side of all the names, which favours a few. With `unlabelled` features, a text
    is compared with the average text instead.

    Args:
        names: (labels, width).
        unlabelled: (rows, width).
    """
    centre = names.mean(0)
    directions = names - centre
    if unlabelled is None:
        head = Linear(directions.T, -directions @ centre - directions.square().sum(1) / 2)
    else:
        directions = functional.normalize(directions)
        head = Linear(directions.T, -directions @ unlabelled.mean(0))
    of_names = (names - centre) @ head.weight
    best, second = of_names.topk(2).values.T
    lead = torch.median(best - second).clamp_min(1e-12)
    return head.scaled(float(_LEAD_OF_A_NAME / lead))
