"""The loop. Each step depends only on the seed, its number and the saved state."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from arpo._seeding import seeded
from arpo.distill._model import ImageTextModel
from arpo.distill._modes import evaluating
from arpo.distill._objectives import Lesson, Objective
from arpo.distill._tasks import ImageTask
from arpo.errors import TrainingError, require
from arpo.gate import AlwaysGate, Gate

_SEEDS_APART = 1_000_003


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """AdamW, at a rate that rises evenly and then falls along a cosine."""

    steps: int
    batch_size: int = 64
    lr: float = 1e-5
    weight_decay: float = 0.01
    warmup: float = 0.1  # the share of the steps over which the rate rises
    augment: bool = False  # mirrors and shifts the images at random
    bfloat16: bool = False  # autocast, with the weights kept in float32
    seed: int = 0

    def __post_init__(self) -> None:
        require(
            self.steps >= 1 and self.batch_size >= 1,
            f"steps and batch_size must be at least 1, got {self.steps} and {self.batch_size}.",
        )
        require(0 <= self.lr < math.inf, f"lr must be 0 or more, got {self.lr}.")
        require(0 <= self.warmup <= 1, f"warmup must be from 0 to 1, got {self.warmup}.")

    def rate(self, step: int) -> float:
        rising = self.warmup * self.steps
        if step < rising:
            return self.lr * min(1.0, (step + 1) / rising)
        return self.lr * (1 + math.cos(math.pi * (step - rising) / (self.steps - rising))) / 2


class Distiller:
    """Trains the student's image tower in place.

    Args:
        student: The model to train.
        task: The images, and what is asked of them.
        objective: What to minimise.
        schedule: For how long, and how fast.
        teacher: Never changed.
        gate: Says from the clean loss how much the attack counts. By default, always in full.
    """

    def __init__(
        self,
        student: ImageTextModel,
        task: ImageTask,
        objective: Objective,
        schedule: Schedule,
        *,
        teacher: ImageTextModel | None = None,
        gate: Gate | None = None,
    ) -> None:
        self._weights = [weight for weight in student.parameters() if weight.requires_grad]
        require(bool(self._weights), "The student's tower has no parameter that takes a gradient.")
        require(
            teacher is not None or not objective.needs_teacher,
            f"{type(objective).__name__} learns from a teacher, and none was given.",
        )
        require(
            teacher is None or set(self._weights).isdisjoint(teacher.parameters()),
            "The teacher shares weights with the student, so it would change. Give it a copy.",
        )
        self.student, self.teacher, self.task = student, teacher, task
        self.objective, self.schedule, self.gate = objective, schedule, gate or AlwaysGate()
        self.history: list[dict[str, float]] = []  # each step's terms, and the gate's weight
        self._optimiser = torch.optim.AdamW(
            self._weights, lr=schedule.lr, weight_decay=schedule.weight_decay, fused=True
        )

    def train(self, on_step: Callable[[int], None] = lambda done: None) -> ImageTextModel:
        """Takes the steps that remain. After each, `on_step` may save `state_dict()`."""
        self.student.train()
        try:
            for step in range(len(self.history), self.schedule.steps):
                with seeded(self._seed(step)), evaluating(self.teacher), torch.enable_grad():
                    self.history.append(self._step(step))
                on_step(step + 1)
        finally:
            self.student.eval()
        return self.student

    def check(self) -> None:
        """Raises now what the first step would, if the models, task and objective do not fit."""
        with seeded(0), evaluating(self.student, self.teacher), torch.no_grad():
            lesson = self.lesson([0])
            self.objective.terms(lesson, lesson.student(lesson.images), 0.0)

    def lesson(self, rows: list[int]) -> Lesson:
        """Those images of the task, as the objective sees them."""
        task, device = self.task, self.student.device
        images, (names, labels) = task.images.load(rows), task.question(rows)
        images = _augmented(images) if self.schedule.augment else images
        student = task.classifier(self.student, names)
        teacher = None if self.teacher is None else task.classifier(self.teacher, names)
        return Lesson(images.to(device), labels.to(device), student, teacher, task.loss, names)

    def state_dict(self) -> dict[str, Any]:
        """A copy of all that has changed, in tensors and plain values."""
        return {
            "student": self.student.tuned_state(),
            "moments": copy.deepcopy(self._optimiser.state_dict()["state"]),
            "gate": self.gate.state_dict(),
            "history": list(self.history),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.student.load_tuned_state(state["student"])
        moments = {
            index: {name: _laid_out(self._weights[index], x) for name, x in own.items()}
            for index, own in state["moments"].items()
        }
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})
        self.gate.load_state_dict(state["gate"])
        self.history = list(state["history"])

    def _step(self, step: int) -> dict[str, float]:
        lesson = self.lesson(self._rows(step))
        with torch.autocast(lesson.images.device.type, torch.bfloat16, self.schedule.bfloat16):
            logits, gate = lesson.student(lesson.images), 0.0
            if self.objective.adversary is not None:
                gate = self.gate.update(lesson.loss(logits, lesson.labels).mean())
            terms = self.objective.terms(lesson, logits, gate)
        self._optimiser.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        norm = torch.nn.utils.clip_grad_norm_(self._weights, 1.0)
        for name, value in (terms | {"gradient": norm}).items():
            if not value.isfinite():
                raise TrainingError(
                    f"The {name} term was not finite at step {step + 1}. Lower the learning rate."
                )
        self._optimiser.param_groups[0]["lr"] = self.schedule.rate(step)
        self._optimiser.step()
        return {name: round(value.item(), 5) for name, value in terms.items()} | {"gate": gate}

    def _seed(self, count: int) -> int:
        return self.schedule.seed * _SEEDS_APART + count

    def _rows(self, step: int) -> list[int]:
        """Each epoch is shuffled anew, and leaves out the rows that would not fill a batch."""
        count = len(self.task.images)
        size = min(self.schedule.batch_size, count)
        epoch, batch = divmod(step, count // size)
        generator = torch.Generator().manual_seed(self._seed(-1 - epoch))
        return torch.randperm(count, generator=generator)[batch * size :][:size].tolist()


def _augmented(images: Tensor) -> Tensor:
    """Mirrors half of them, and shifts each by up to a sixteenth of its side."""
    size = images.shape[-1]
    reach = size // 16
    padded = functional.pad(images, [reach] * 4, mode="reflect")
    mirrored = torch.rand(len(images)) < 0.5
    padded[mirrored] = padded[mirrored].flip(-1)
    corners = torch.randint(2 * reach + 1, (len(images), 2)).tolist()
    return torch.stack(
        [padded[row, :, y : y + size, x : x + size] for row, (y, x) in enumerate(corners)]
    )


def _laid_out(weight: Tensor, moment: Tensor) -> Tensor:
    """A file loses a channels-last layout, and fused AdamW takes it to be the weight's."""
    return torch.empty_like(weight).copy_(moment) if moment.ndim else moment.clone()
