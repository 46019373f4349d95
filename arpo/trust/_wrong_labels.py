"""Ranks labelled rows by how little a model that has not seen them believes their labels."""

from typing import NamedTuple

import torch
from torch import Tensor

from arpo.tasks import Task
from arpo.trust._answers import answered_labels, label_indicators, probability_of

_MOST_ROWS = 1000


class Suspects(NamedTuple):
    """Rows whose held-out answer is not their label, with the least likely label first.

    Attributes:
        rows: (n,) positions among the rows that were ranked.
        probabilities: (n,), of each one's label.
        logits: (n, labels).
    """

    rows: Tensor
    probabilities: Tensor
    logits: Tensor

    @classmethod
    def among(cls, task: Task, logits: Tensor, targets: Tensor) -> "Suspects":
        given = label_indicators(task, targets)
        probabilities = probability_of(task, logits, given)
        disputed = (answered_labels(task, logits) != given).any(1)
        rows = torch.arange(len(logits))[disputed]
        rows = rows[probabilities[rows].argsort(stable=True)[:_MOST_ROWS]]
        return cls(rows, probabilities[rows], logits[rows])
