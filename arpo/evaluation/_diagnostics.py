"""Where a classifier goes wrong: by domain, by label, and on which rows."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from arpo.evaluation._calibration import calibration
from arpo.evaluation._intervals import share
from arpo.tasks import Task
from arpo.types import Example

Answers = Sequence[tuple[Example, Any]]  # each row, and what the model said
_MISTAKES_SHOWN, _CHARACTERS_SHOWN = 8, 600


def shown(row: Example) -> str:
    text = " / ".join(filter(None, (row.text, row.pair)))
    return text if len(text) <= _CHARACTERS_SHOWN else f"{text[:_CHARACTERS_SHOWN]}\u2026"


def class_scores(task: Task, clean: Answers, attacked: Answers) -> dict[str, dict[str, Any]]:
    """Precision and recall for each label. The attacked rows may be fewer, or none."""

    def count(answers: Answers) -> list[Counter[str]]:
        pairs = [(_as_set(_truth(task, row)), _as_set(said)) for row, said in answers]
        parts = ([t for t, _ in pairs], [s for _, s in pairs], [t & s for t, s in pairs])
        return [Counter(label for own in part for label in own) for part in parts]

    def rate(name: str, hits: int, rows: int) -> dict[str, Any]:
        own = share([1] * hits + [0] * (rows - hits)) if rows else {}
        return {name: own.get("accuracy"), f"{name}_interval": own.get("interval")}

    (truth, said, hits), (faced, _, survived) = count(clean), count(attacked)
    return {
        label: {"rows": truth[label], "predicted": said[label], "attacked_rows": faced[label]}
        | rate("precision", hits[label], said[label])
        | rate("recall", hits[label], truth[label])
        | rate("robust_recall", survived[label], faced[label])
        for label in task.labels
        if truth[label] or said[label]
    }


def diagnostics(task: Task, clean: Answers, logits: Tensor) -> dict[str, Any]:
    """The calibration, the most confident mistakes, and with one label a row the confusions."""
    targets, chances = task.targets([row for row, _ in clean]), task.probabilities(logits)
    result: dict[str, Any] = {"calibration": calibration(logits, targets)}
    if targets.ndim == 1:
        sureness, counts = chances.amax(-1), Counter((row.label, said) for row, said in clean)
        result["confusion"] = [[*pair, rows] for pair, rows in sorted(counts.items())]
    else:
        sureness = torch.where(targets > 0, 1 - chances, chances).amax(-1)
    wrong = [
        i for i, (row, said) in enumerate(clean) if _as_set(said) != _as_set(_truth(task, row))
    ]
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
