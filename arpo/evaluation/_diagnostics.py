"""Where a classifier goes wrong: on which labels, and on which rows."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from arpo.evaluation._answers import (
    Answers,
    display_text,
    is_right,
    label_set,
    prediction_mask,
    target_mask,
    true_label,
    true_label_set,
)
from arpo.evaluation._calibration import calibration
from arpo.evaluation._intervals import share_of_count
from arpo.evaluation._precision_recall import average_precision, curve, rare_columns
from arpo.tasks import Task, Tokeniser
from arpo.types import Example

_MISTAKES_SHOWN = 8


def reading_scores(task: Task, rows: Sequence[Example]) -> dict[str, Any]:
    """Counts the rows that are cut or unreadable. It is empty if the tokenizer is unknown."""
    if not isinstance(task.tokeniser, Tokeniser):
        return {}
    counts = task.reading_faults(rows)
    return {
        "cut_rows": counts["cut"],
        "unreadable_rows": counts["unreadable"],
        "unreadable_texts": task.unreadable_texts(counts),
    }


def class_scores(
    task: Task, clean: Answers, before_attack: Answers, attacked: Answers
) -> dict[str, dict[str, Any]]:
    """Returns each label's precision and recall. The attacked rows may be fewer, or none."""
    support = _support(task, clean)
    attacked_support = _support(task, attacked)
    predicted: Counter[str] = Counter()
    for answer in clean:
        predicted.update(label_set(answer.prediction))
    hits = _true_positives(task, clean)
    hits_before_attack = _true_positives(task, before_attack)
    hits_under_attack = _true_positives(task, attacked)
    return {
        label: {
            "rows": support[label],
            "predicted": predicted[label],
            "attacked_rows": attacked_support[label],
            **_rate("precision", hits[label], predicted[label]),
            **_rate("recall", hits[label], support[label]),
            **_rate("recall_before_attack", hits_before_attack[label], attacked_support[label]),
            **_rate("robust_recall", hits_under_attack[label], attacked_support[label]),
        }
        for label in task.labels
        if support[label] or predicted[label]
    }


def _support(task: Task, answers: Answers) -> Counter[str]:
    """Counts the rows that have each label."""
    counts: Counter[str] = Counter()
    for answer in answers:
        counts.update(true_label_set(task, answer.row))
    return counts


def _true_positives(task: Task, answers: Answers) -> Counter[str]:
    counts: Counter[str] = Counter()
    for row, prediction in answers:
        counts.update(true_label_set(task, row) & label_set(prediction))
    return counts


def _rate(name: str, hits: int, rows: int) -> dict[str, Any]:
    if rows == 0:
        return {name: None, f"{name}_interval": None}
    rate = share_of_count(hits, rows)
    return {name: rate["accuracy"], f"{name}_interval": rate["interval"]}


def ranking_scores(task: Task, clean: Answers, logits: Tensor) -> dict[str, dict[str, Any]]:
    """Returns each label's average precision, and for a rare label its precision-recall curve."""
    targets = task.targets([answer.row for answer in clean])
    truth = target_mask(task, targets)
    probabilities = task.probabilities(logits.double())
    rare = rare_columns(truth, multi_label=targets.ndim == 2)
    scores: dict[str, dict[str, Any]] = {}
    for column, label in enumerate(task.labels):
        label_probabilities = probabilities[:, column]
        has_label = truth[:, column]
        scores[label] = {"average_precision": average_precision(label_probabilities, has_label)}
        if column in rare:
            scores[label]["precision_recall_curve"] = curve(label_probabilities, has_label)
    return scores


def diagnostics(task: Task, clean: Answers, logits: Tensor) -> dict[str, Any]:
    """Returns the calibration and the most confident mistakes.

    Where each row has one label, it adds the confusion matrix, as [label, prediction, rows] lists.
    """
    targets = task.targets([answer.row for answer in clean])
    probabilities = task.probabilities(logits)
    predicted = prediction_mask(task, [answer.prediction for answer in clean])
    result: dict[str, Any] = {"calibration": calibration(task, logits, targets)}
    if targets.ndim == 1:
        confidence = probabilities[predicted]
        counts = Counter((row.label, prediction) for row, prediction in clean)
        result["confusion"] = [[*pair, rows] for pair, rows in sorted(counts.items())]
    else:  # a row's confidence is the highest among its wrong labels
        is_wrong = predicted != target_mask(task, targets)
        confidence = (torch.where(predicted, probabilities, 1 - probabilities) * is_wrong).amax(-1)
    result["mistakes"] = _confident_mistakes(task, clean, confidence.tolist())
    return result


def _confident_mistakes(
    task: Task, answers: Answers, confidence: Sequence[float]
) -> list[dict[str, Any]]:
    wrong = [
        index
        for index, (row, prediction) in enumerate(answers)
        if not is_right(task, row, prediction)
    ]
    wrong.sort(key=lambda index: (-round(confidence[index], 4), answers[index].row.text))
    return [
        {
            "text": display_text(answers[index].row),
            "label": true_label(task, answers[index].row),
            "predicted": answers[index].prediction,
            "probability": round(confidence[index], 4),
        }
        for index in wrong[:_MISTAKES_SHOWN]
    ]
