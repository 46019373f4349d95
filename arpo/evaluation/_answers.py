"""A row with the model's prediction for it, and the forms that labels take in scoring."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from arpo.tasks import Task
from arpo.types import Example

_CHARACTERS_SHOWN = 600
_LINE_LENGTH = 70


class Answer(NamedTuple):
    """A row, and what the model predicted for it or for an attacked version of it."""

    row: Example
    prediction: Any


Answers = Sequence[Answer]


def as_answers(rows: Sequence[Example], predictions: Sequence[Any]) -> list[Answer]:
    return [Answer(row, prediction) for row, prediction in zip(rows, predictions, strict=True)]


def true_label(task: Task, row: Example) -> Any:
    """Returns the row's label in the form of a prediction: a list, if a row can have several."""
    return json.loads(row.label or "[]") if task.layout == "multi_label" else row.label


def label_set(prediction: Any) -> set[str]:
    """Returns one label, or a list of labels, as a set."""
    return {prediction} if isinstance(prediction, str) else set(prediction)


def true_label_set(task: Task, row: Example) -> set[str]:
    return label_set(true_label(task, row))


def is_right(task: Task, row: Example, prediction: Any) -> bool:
    """Returns whether the prediction is the row's label, or all of its labels and no other."""
    return label_set(prediction) == true_label_set(task, row)


def prediction_mask(task: Task, predictions: Sequence[Any]) -> Tensor:
    """Returns a (rows, labels) mask of the labels that each row was given."""
    label_sets = map(label_set, predictions)
    return torch.tensor([[label in labels for label in task.labels] for labels in label_sets])


def target_mask(task: Task, targets: Tensor) -> Tensor:
    """Returns a (rows, labels) mask from (rows,) classes, or from (rows, labels) of 0s and 1s."""
    if targets.ndim == 1:
        return targets[:, None] == torch.arange(len(task.labels))
    return targets > 0


def display_text(row: Example) -> str:
    """Returns the row's texts as a report shows them: joined, and cut if they are long."""
    text = " / ".join(part for part in (row.text, row.pair) if part)
    return text if len(text) <= _CHARACTERS_SHOWN else f"{text[:_CHARACTERS_SHOWN]}\u2026"


def display_rank(text: str) -> tuple[int, str]:
    """Returns a sort key that puts first the texts that are about one line long."""
    return abs(len(text) - _LINE_LENGTH), text
