"""Where a classifier goes wrong: by domain, by label, and on which rows."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from arpo.evaluation._calibration import calibration, flags, target_flags
from arpo.evaluation._intervals import share
from arpo.evaluation._precision_recall import average_precision, curve, rare_columns
from arpo.tasks import Task, Tokeniser
from arpo.types import Example

Answers = Sequence[tuple[Example, Any]]  # each row, and what the model said
_MISTAKES_SHOWN = 8
_CHARACTERS_SHOWN = 600


def shown(row: Example) -> str:
    text = " / ".join(filter(None, (row.text, row.pair)))
    return text if len(text) <= _CHARACTERS_SHOWN else f"{text[:_CHARACTERS_SHOWN]}\u2026"


def labels_of(task: Task, row: Example) -> set[str]:
    return _as_set(_truth(task, row))


def reading_scores(task: Task, rows: Sequence[Example]) -> dict[str, Any]:
    """How many rows are cut or unreadable. It is empty for a model with no tokenizer in view."""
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
    """Precision and recall for each label. The attacked rows may be fewer, or none."""

    def found(answers: Answers) -> Counter[str]:
        return Counter(
            label for row, said in answers for label in labels_of(task, row) & _as_set(said)
        )

    def rate(name: str, hits: int, rows: int) -> dict[str, Any]:
        figure = share([1] * hits + [0] * (rows - hits)) if rows else {}
        return {name: figure.get("accuracy"), f"{name}_interval": figure.get("interval")}

    truth = Counter(label for row, _ in clean for label in labels_of(task, row))
    given = Counter(label for _, said in clean for label in _as_set(said))
    faced = Counter(label for row, _ in attacked for label in labels_of(task, row))
    hits = found(clean)
    hits_before = found(before_attack)
    survived = found(attacked)
    return {
        label: {"rows": truth[label], "predicted": given[label], "attacked_rows": faced[label]}
        | rate("precision", hits[label], given[label])
        | rate("recall", hits[label], truth[label])
        | rate("recall_before_attack", hits_before[label], faced[label])
        | rate("robust_recall", survived[label], faced[label])
        for label in task.labels
        if truth[label] or given[label]
    }


def ranking_scores(task: Task, clean: Answers, logits: Tensor) -> dict[str, dict[str, Any]]:
    """Each label's average precision, and for a rare one its precision-recall curve."""
    targets = task.targets([row for row, _ in clean])
    truth = target_flags(task, targets)
    chances = task.probabilities(logits.double())
    rare = rare_columns(truth, multi_label=targets.ndim == 2)
    scores: dict[str, dict[str, Any]] = {}
    for column, label in enumerate(task.labels):
        columns = chances[:, column], truth[:, column]
        scores[label] = {"average_precision": average_precision(*columns)}
        if column in rare:
            scores[label]["precision_recall_curve"] = curve(*columns)
    return scores


def diagnostics(task: Task, clean: Answers, logits: Tensor) -> dict[str, Any]:
    """The calibration, the most confident mistakes, and with one label a row the confusions."""
    targets = task.targets([row for row, _ in clean])
    chances = task.probabilities(logits)
    given = flags(task, [said for _, said in clean])
    result: dict[str, Any] = {"calibration": calibration(task, logits, targets)}
    if targets.ndim == 1:
        sureness = chances[given]
        counts = Counter((row.label, said) for row, said in clean)
        result["confusion"] = [[*pair, rows] for pair, rows in sorted(counts.items())]
    else:
        is_wrong = given != (targets > 0)
        sureness = (torch.where(given, chances, 1 - chances) * is_wrong).amax(-1)
    wrong = [i for i, (row, said) in enumerate(clean) if _as_set(said) != labels_of(task, row)]
    wrong.sort(key=lambda i: (-round(float(sureness[i]), 4), clean[i][0].text))
    result["mistakes"] = [
        {
            "text": shown(clean[i][0]),
            "label": _truth(task, clean[i][0]),
            "predicted": clean[i][1],
            "probability": round(float(sureness[i]), 4),
        }
        for i in wrong[:_MISTAKES_SHOWN]
    ]
    return result


def _truth(task: Task, row: Example) -> Any:
    return json.loads(row.label or "[]") if task.layout == "multi_label" else row.label


def _as_set(labels: Any) -> set[str]:
    return {labels} if isinstance(labels, str) else set(labels)
