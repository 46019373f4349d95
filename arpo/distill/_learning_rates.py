"""The learning rate that suits each kind of student, for runs that are given none."""

from dataclasses import dataclass

from torch import nn

from arpo.distill._schedule import Schedule, check_rate
from arpo.distill._student import CONV, Student

_CONV_LR = 1e-2
_VISUAL_PROMPT_LR = 3e-3


@dataclass(frozen=True, kw_only=True)
class LearningRates:
    """The peak rates that a run was given. None leaves the choice to the kind of student."""

    lr: float | None
    prompt_lr: float | None
    batch_norm_lr: float = (
        1e-3  # a ResNet needs this rate, and a transformer falls to chance under it
    )

    def __post_init__(self) -> None:
        check_rate("lr", self.lr)
        check_rate("prompt_lr", self.prompt_lr)

    def for_tower(self, student: Student, tower: nn.Module) -> float:
        """Returns the rate of the tower, which `student.load` has built."""
        if self.lr is not None:
            return self.lr
        if student.spec.tower == CONV:
            return _CONV_LR
        has_batch_norm = any(isinstance(module, nn.BatchNorm2d) for module in tower.modules())
        if student.backbone and has_batch_norm:
            return self.batch_norm_lr
        return Schedule.lr

    def for_teacher(self, student: Student) -> float:
        """Returns the rate of the published tower. `lr` is for it only if it is the student too."""
        if self.lr is not None and student.spec.tunes_published_tower:
            return self.lr
        return Schedule.lr

    def for_prompts(self, student: Student) -> float | None:
        """Returns the rate of visual prompts, or None if they need no separate rate."""
        if self.prompt_lr is not None:
            return self.prompt_lr
        if not student.spec.visual_prompts:
            return None
        if self.lr is not None:
            return self.lr
        return _VISUAL_PROMPT_LR
