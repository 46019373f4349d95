"""Says in a few sentences how a distilled student compares with its start."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

# By the key of the clean score: its title, and the key of the attacked score.
_METRICS = {
    "accuracy": ("Accuracy", "robust_accuracy"),
    "unseen_accuracy": ("Accuracy on classes never trained on", "unseen_robust_accuracy"),
    "auc": ("AUC", "robust_auc"),
    "text_recall_at_1": ("Text recall at 1", "robust_text_recall_at_1"),
    "image_recall_at_1": ("Image recall at 1", "robust_image_recall_at_1"),
    "cider": ("CIDEr", "robust_cider"),
}
_FEW_ROWS = 100


class ScoreRow(NamedTuple):
    images: str  # the name of the set
    rows: int
    metric: str
    clean: float
    attacked: float


def score_rows(scores_by_set: Mapping[str, Any]) -> list[ScoreRow]:
    return [
        ScoreRow(name, scores["rows"], title, scores[clean], scores[attacked])
        for name, scores in scores_by_set.items()
        for clean, (title, attacked) in _METRICS.items()
        if clean in scores
    ]


def distill_verdict(metrics: Mapping[str, Any]) -> list[str]:
    """Returns no sentence for a run of an earlier release, which did not score its start."""
    if "start" not in metrics:
        return []
    if not metrics["scores"]:
        return ["Warning: no images were held out, so the student may be worse than its start."]
    return [*_choices(metrics), *_changes(metrics)]


def _choices(metrics: Mapping[str, Any]) -> Iterator[str]:
    teacher = metrics["teacher_kept"]
    if teacher and teacher["step"] == 0:
        yield "Warning: TeCoA did not improve the teacher, so the student learnt from it untuned."
    kept = metrics["kept"]
    if kept is None:
        yield "The student is that of the last step. No validation images chose it."
        return
    last_step = kept["checks"][-1]["step"]
    if kept["step"] == 0:
        yield (
            f"Warning: the training did more harm than good on {kept['rows']} validation images, "
            "so the student is the start, unchanged. Try more train.steps, or a smaller "
            "adversary.radius."
        )
    elif kept["step"] < last_step:
        yield (
            f"The student is that of step {kept['step']} of {last_step}, which did better on "
            f"{kept['rows']} validation images than the last."
        )


def _changes(metrics: Mapping[str, Any]) -> Iterator[str]:
    """Compares each set by its first metric."""
    for name, scores in metrics["scores"].items():
        end = score_rows({name: scores})[0]
        start = score_rows({name: metrics["start"][name]})[0]
        line = (
            f"{end.metric} on {name} went from {start.attacked:.3f} to {end.attacked:.3f} under "
            f"attack, and from {start.clean:.3f} to {end.clean:.3f} on clean images."
        )
        if end.attacked + end.clean < start.attacked + start.clean:
            line = f"Warning: the student lost more than it gained. {line}"
        if end.rows < _FEW_ROWS:
            line += (
                f" With {end.rows} images, a change of {1 / math.sqrt(end.rows):.2f} may be chance."
            )
        yield line
