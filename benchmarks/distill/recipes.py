"""How each model of the study is trained."""

from typing import NamedTuple

from arpo.distill import PGD, Distillation, MultiObjective, Objective, TeCoA
from benchmarks.distill.preferences import TargetedPreferences

TEXT_MODEL = "google/siglip-base-patch16-224"
TEACHER_TOWER = "timm/resnet18.a1_in1k"
STUDENT_WIDTH = 64
SIZE = 32
RADIUS = 2 / 255
SEEDS = (0, 1, 2)

_ATTACK = {"radius": RADIUS, "steps": 2}
_TEACHER_ATTACK = PGD(radius=RADIUS, steps=1, step_size=1.25 * RADIUS)
_STUDENT_LR = 3e-3
_STUDENT_STEPS = 1000


class Clean(Objective):
    """The task's loss on clean images."""

    needs_teacher = False

    def terms(self, lesson, logits, gate):
        return {"task": lesson.loss(logits, lesson.labels).mean()}


class Recipe(NamedTuple):
    objective: Objective
    steps: int
    lr: float
    start: str | None = None  # the model whose weights it begins with


def _student(objective):
    return Recipe(objective, _STUDENT_STEPS, _STUDENT_LR, "Undistilled")


TEACHERS = {
    "Clean teacher": Recipe(Clean(), 600, 1e-3),
    # At a tenth of this rate, the teacher ends less robust than a student that has no teacher.
    "Teacher": Recipe(TeCoA(adversary=_TEACHER_ATTACK), 1500, 1e-2, "Clean teacher"),
}
STUDENTS = {
    "Undistilled": Recipe(Clean(), 1000, _STUDENT_LR),
    "TeCoA": _student(TeCoA(adversary=PGD(**_ATTACK))),
    "PGD distillation": _student(Distillation(adversary=PGD(**_ATTACK))),
    "MOO-AD": _student(Distillation(adversary=MultiObjective(**_ATTACK))),
    "Targeted preferences": _student(Distillation(adversary=TargetedPreferences(**_ATTACK))),
    "PGD distillation, reweighted": _student(
        Distillation(adversary=PGD(**_ATTACK), clean_weight=0, attacked_weight=10)
    ),
}
