"""Compares adversaries on one batch, for the report's charts of objective space and coverage."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from arpo._torch import seeded
from arpo.distill._adversaries import PGD, Adversary, MultiObjective
from arpo.distill._losses import margins
from arpo.distill._modes import evaluating
from arpo.distill._objectives import Lesson
from arpo.distill._trainer import Distiller

_NO_MISTAKE = -1


@dataclass(frozen=True, kw_only=True)
class AttackBudget:
    """The radius and the number of steps that an attack is allowed."""

    radius: float
    steps: int


def survey(trainer: Distiller, default_budget: AttackBudget) -> dict[str, Any]:
    """Attacks one training batch with the trainer's adversary, `MultiObjective` and `PGD`.

    The last two get the budget of the trainer's adversary, or `default_budget` if it has none.
    Returns the batch's class names, and what each adversary did to each image.
    """
    training_adversary = trainer.objective.adversary
    budget = training_adversary or default_budget
    compared: dict[str, Adversary] = {
        "MultiObjective": MultiObjective(radius=budget.radius, steps=budget.steps),
        "PGD": PGD(radius=budget.radius, steps=budget.steps),
    }
    if training_adversary:
        compared[type(training_adversary).__name__] = training_adversary
    if isinstance(training_adversary, MultiObjective):
        space = training_adversary
    else:
        space = MultiObjective()

    with seeded(trainer.schedule.seed):
        rows = torch.randperm(len(trainer.task.images))[: trainer.schedule.batch_size]
        lesson = trainer.lesson(rows.tolist())
        outcomes = {
            name: _outcomes(adversary, lesson, space) for name, adversary in compared.items()
        }
    return {"names": list(lesson.names), "adversaries": outcomes}


def _outcomes(adversary: Adversary, lesson: Lesson, space: MultiObjective) -> list[dict[str, Any]]:
    """Returns each attacked image's objectives `f1` and `f2` in `space`, and any `mistake`."""
    with evaluating(lesson.student, lesson.teacher), torch.enable_grad():
        attacked = lesson.attacked_by(adversary)
        with torch.no_grad():
            mistakes = _mistakes(lesson.student(attacked), lesson.labels)
            points = space.objectives(
                attacked, lesson.labels, student=lesson.student, teacher=lesson.teacher
            )
    return [
        {
            "f1": round(f1, 4),
            "f2": round(f2, 4),
            "mistake": None if mistake == _NO_MISTAKE else mistake,
        }
        for (f1, f2), mistake in zip(points.tolist(), mistakes.tolist(), strict=True)
    ]


def _mistakes(logits: Tensor, labels: Tensor) -> Tensor:
    """Returns the wrong class that was chosen for each image, or the label that is most wrong."""
    if labels.ndim == 1:
        predictions = logits.argmax(1)
        return predictions.masked_fill(predictions == labels, _NO_MISTAKE)
    lowest_margin, worst_label = margins(logits, labels).min(1)
    return worst_label.masked_fill(lowest_margin > 0, _NO_MISTAKE)
