"""Lets a classifier be scored on the labels of another task, with no change to its weights."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from arpo.data import LabelSpace
from arpo.errors import ConfigError
from arpo.evaluation._predictor import Predictor
from arpo.tasks import Classification
from arpo.types import Example


def on_labels(
    predictor: Predictor, space: LabelSpace | None, words: Mapping[str, str] | None = None
) -> Predictor:
    """Returns a predictor that answers with the labels of `space`.

    Args:
        predictor: A classifier.
        space: For each new label, the model's labels that count as it. If no new label has any,
            the model answers with the new labels' words. None changes nothing.
        words: The word for each new label. They take precedence over the run's label words.
    """
    if not space:
        return predictor
    task = predictor.task
    if not isinstance(task, Classification):
        raise ConfigError(f"{type(task).__name__} cannot be scored on another task's labels.")
    if any(space.values()):
        columns = list(task.labels)
        groups = tuple(tuple(map(columns.index, members)) for members in space.values())
        merged = task.with_labels(list(space))
        if task.thresholds is not None:  # they merge as the probabilities do
            merged.thresholds = [sum(task.thresholds[index] for index in group) for group in groups]
        return replace(predictor, task=merged, groups=groups)
    if task.head.kind != "words":
        raise ConfigError(
            "This model answers through a trained head, which knows no words. Give "
            "data.label_map in place of task.label_words."
        )
    # The words are part of how the backbone is run, so the model is built again around them. A
    # copy is built from its specs, and shares the frozen weights.
    model = copy.deepcopy(predictor.model)
    name = _task_name(predictor)
    model.specs[name] = model.specs[name].for_labels(list(space), words or {})
    return Predictor.of(copy.deepcopy(model), name)


def with_target(
    predictor: Predictor, source: Any, overrides: Iterable[str] = ()
) -> tuple[Predictor, list[Example]]:
    """Reads a labelled file or table, and returns a predictor for its labels and its rows."""
    reader = predictor.model.specs[_task_name(predictor)].row_reader(predictor.task)
    rows, space, words = reader.target(source, overrides)
    return on_labels(predictor, space, words).remembering(), rows


def _task_name(predictor: Predictor) -> str:
    return list(predictor.model.tasks)[predictor.head]
