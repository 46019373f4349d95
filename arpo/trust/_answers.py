"""Answers as (rows, labels) masks, which serve one label a row and several alike."""

import torch
from torch import Tensor

from arpo.tasks import Task


def answered_labels(task: Task, logits: Tensor) -> Tensor:
    """Returns the mask of the labels that the model gives, after any thresholds."""
    column_of = {label: column for column, label in enumerate(task.labels)}
    rows = []
    columns = []
    for row, answer in enumerate(task.decode(logits)):
        for label in answer if isinstance(answer, list) else [answer]:
            rows.append(row)
            columns.append(column_of[label])
    mask = torch.zeros(logits.shape, dtype=torch.bool)
    mask[rows, columns] = True
    return mask


def label_indicators(task: Task, targets: Tensor) -> Tensor:
    """Returns the mask of the labels that `task.targets` stand for."""
    if targets.ndim == 2:
        return targets > 0
    return targets[:, None] == torch.arange(len(task.labels))


def probability_of(task: Task, logits: Tensor, labels: Tensor) -> Tensor:
    """Returns the (rows,) probability that each row has just the labels of the mask."""
    probabilities = task.probabilities(logits.double())
    if task.layout == "multi_label":
        return torch.where(labels, probabilities, 1 - probabilities).prod(1)
    return (probabilities * labels).sum(1)
