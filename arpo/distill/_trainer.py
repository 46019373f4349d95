"""The trainer of image-text models. A step depends only on the seed, its number and the state."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from arpo._torch import seeded
from arpo.distill._model import TunedModel
from arpo.distill._modes import evaluating
from arpo.distill._objectives import Lesson, Objective
from arpo.distill._schedule import Schedule
from arpo.distill._tasks import ImageTask
from arpo.errors import require
from arpo.gate import AlwaysGate, Gate
from arpo.optim import Loop, Optimizer, ProcessGroup, cosine_decay
from arpo.runs import Checkpoint

_SEED_STRIDE = 1_000_003  # keeps the steps of runs with neighbouring seeds from sharing a seed


class Distiller(Loop):
    """Trains the student's image tower in place.

    Args:
        student: The model to train.
        task: The images, and what is asked of them.
        objective: What to minimise.
        schedule: The number of steps, the batch size and the learning rate.
        teacher: The model to learn from, if the objective needs one. It is never changed.
        gate: Sets the weight of the attack from the clean loss. By default the weight is always 1.

    Example:
        >>> student = open_pretrained("google/siglip-base-patch16-224").load()
        >>> task = image_task(read_images("photos", size=32))
        >>> trainer = Distiller(student, task, TeCoA(), Schedule(steps=1))
        >>> _ = trainer.train()
        >>> trainer.step
        1
    """

    def __init__(
        self,
        student: TunedModel,
        task: ImageTask,
        objective: Objective,
        schedule: Schedule,
        *,
        teacher: TunedModel | None = None,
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
        ProcessGroup().require_even_shares(schedule.batch_size)
        self.student = student
        self.teacher = teacher
        self.task = task
        self.objective = objective
        self.schedule = schedule
        self.gate = gate or AlwaysGate()
        self.history = []
        self._optimizer = Optimizer(
            self._parameter_groups(),
            steps=schedule.steps,
            weight_decay=schedule.weight_decay,
            precision=schedule.mixed_precision,
        )

    def train(self, on_step: Callable[[int], None] = lambda done: None) -> Any:
        """Takes the steps that remain, and returns the student in evaluation mode.

        Args:
            on_step: Is called after each step with the number of steps done. It may save
                `state_dict()`, from which another distiller can resume.
        """
        no_checkpoint = Checkpoint(None, "")
        self.student.train()
        try:
            self._run(self.schedule.steps, no_checkpoint, lambda: on_step(self.step))
        finally:
            self.student.eval()
        return self.student

    def check(self) -> None:
        """Raises the error that the first step would, if the models, task and objective clash."""
        with seeded(0), evaluating(self.student, self.teacher), torch.no_grad():
            lesson = self.lesson([0])
            self.objective.terms(lesson, lesson.student(lesson.images), 0.0)

    def lesson(self, rows: list[int]) -> Lesson:
        """Returns those rows of the task as a batch for the objective."""
        images = self.task.images.load(rows)
        names, labels = self.task.question(rows)
        if self.schedule.augment:
            images = _augmented(images)
        student = self.task.classifier(self.student, names)
        teacher = None
        if self.teacher is not None:
            teacher = self.task.classifier(self.teacher, names)
        return Lesson(
            images=images.to(self.student.device),
            labels=labels.to(self.student.device),
            student=student,
            teacher=teacher,
            loss=self.task.loss,
            names=names,
        )

    def state_dict(self) -> dict[str, Any]:
        """Returns a copy of everything that training changes, as tensors and plain values."""
        return self._optimizer.state_dict() | {
            "student": self.student.tuned_state(),
            "gate": self.gate.state_dict(),
            "history": list(self.history),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Loads the `state_dict()` of a distiller that was built in the same way."""
        self.student.load_tuned_state(state["student"])
        self._optimizer.load_state_dict(state)
        self.gate.load_state_dict(state["gate"])
        self.history = list(state["history"])

    def training_step(self) -> None:
        """Takes one optimiser step, and appends its terms to `history`."""
        step = self.step
        processes = ProcessGroup()
        seed = self._seed(step + self.schedule.steps * processes.rank)
        with seeded(seed), evaluating(self.teacher), torch.enable_grad():
            lesson = self.lesson(processes.share(self._batch_rows(step)))
            with self._optimizer.autocast():
                logits = lesson.student(lesson.images)
                gate = 0.0
                if self.objective.adversary is not None:
                    gate = self.gate.update(lesson.loss(logits, lesson.labels).mean())
                terms = self.objective.terms(lesson, logits, gate)
            self._optimizer.backward(torch.stack(list(terms.values())).sum())
        lr_factor = cosine_decay(step, self.schedule.steps, self.schedule.warmup)
        self._update(terms, lr_factor, gate)

    def _parameter_groups(self) -> list[dict[str, Any]]:
        """Groups the trainable weights by their peak rate, which may differ for visual prompts."""
        prompts = getattr(self.student.tower, "prompts", None)
        weights_by_rate: dict[float, list[Tensor]] = {}
        for weight in self._weights:
            rate = self.schedule.lr
            if weight is prompts and self.schedule.prompt_lr is not None:
                rate = self.schedule.prompt_lr
            weights_by_rate.setdefault(rate, []).append(weight)
        return [{"params": weights, "lr": rate} for rate, weights in weights_by_rate.items()]

    def _seed(self, offset: int) -> int:
        """Returns the seed of a step (offsets from 0 up) or of an epoch (offsets from -1 down)."""
        return self.schedule.seed * _SEED_STRIDE + offset

    def _batch_rows(self, step: int) -> list[int]:
        """Returns a step's rows. Each epoch is shuffled, and drops its last incomplete batch."""
        row_count = len(self.task.images)
        batch_size = min(self.schedule.batch_size, row_count)
        epoch, batch = divmod(step, row_count // batch_size)
        generator = torch.Generator().manual_seed(self._seed(-1 - epoch))
        shuffled = torch.randperm(row_count, generator=generator)
        start = batch * batch_size
        return shuffled[start : start + batch_size].tolist()


def _augmented(images: Tensor) -> Tensor:
    """Mirrors about half of the images, and shifts each by up to a sixteenth of its side."""
    size = images.shape[-1]
    max_shift = size // 16
    padded = functional.pad(images, [max_shift] * 4, mode="reflect")
    mirrored = torch.rand(len(images)) < 0.5
    padded[mirrored] = padded[mirrored].flip(-1)
    corners = torch.randint(2 * max_shift + 1, (len(images), 2)).tolist()
    crops = [
        image[:, top : top + size, left : left + size]
        for image, (top, left) in zip(padded, corners, strict=True)
    ]
    return torch.stack(crops)
