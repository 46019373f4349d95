"""Where an adversary's images lie in objective space, and which classes they are mistaken for."""

from typing import Any

import torch
from torch import Tensor

from arpo.distill._adversaries import Adversary, MultiObjective
from arpo.distill._modes import evaluating
from arpo.distill._objectives import Lesson


def survey(adversary: Adversary, lesson: Lesson, space: MultiObjective) -> list[dict[str, Any]]:
    """For each image, the objectives `f1` and `f2` of `space`, and its `mistake` or None."""
    with evaluating(lesson.student, lesson.teacher), torch.enable_grad():
        attacked = lesson.attacked_by(adversary)
        with torch.no_grad():
            mistakes = _mistakes(lesson.student(attacked), lesson.labels)
            points = space.objectives(
                attacked, lesson.labels, student=lesson.student, teacher=lesson.teacher
            )
    return [
        {"f1": round(f1, 4), "f2": round(f2, 4), "mistake": None if mistake < 0 else mistake}
        for (f1, f2), mistake in zip(points.tolist(), mistakes.tolist(), strict=True)
    ]


def _mistakes(logits: Tensor, labels: Tensor) -> Tensor:
    """The wrong class chosen, or the label that is most wrong. -1 where all is right."""
    if labels.ndim == 1:
        return logits.argmax(1).masked_fill(logits.argmax(1) == labels, -1)
    lead, label = torch.where(labels.bool(), logits, -logits).min(1)
    return label.masked_fill(lead > 0, -1)
