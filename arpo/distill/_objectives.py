"""The objectives that a student is trained to minimise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from arpo._component import Component
from arpo.distill._adversaries import PGD, Adversary
from arpo.distill._classifier import ZeroShotClassifier
from arpo.distill._losses import divergence, label_loss
from arpo.distill._modes import evaluating
from arpo.errors import InputError, require
from arpo.registry import Registry

Terms = dict[str, Tensor]


@dataclass(frozen=True)
class Lesson:
    """One training batch, as an objective sees it.

    Attributes:
        images: The clean images, from 0 to 1.
        labels: Their class indices, multi-hot labels or caption tokens.
        student: The student, as a module from images to logits over `names`.
        teacher: The teacher in the same form, if there is one.
        loss: The task's loss for each image, as a function of logits and labels.
        names: The classes, labels or captions that this batch chooses among.

    Example:
        >>> student = open_pretrained("google/siglip-base-patch16-224").load()
        >>> task = image_task(read_images("photos", size=32))
        >>> lesson = Distiller(student, task, TeCoA(), Schedule(steps=1)).lesson([0, 1])
        >>> lesson.images.shape
        torch.Size([2, 3, 32, 32])
    """

    images: Tensor
    labels: Tensor
    student: ZeroShotClassifier
    teacher: ZeroShotClassifier | None = None
    loss: Callable[[Tensor, Tensor], Tensor] = label_loss
    names: Sequence[str] = ()

    def attacked_by(self, adversary: Adversary) -> Tensor:
        """Returns one adversarial example of each image."""
        return adversary(self.images, self.labels, student=self.student, teacher=self.teacher)

    def attacked_sets(self, adversary: Adversary) -> Tensor:
        """Returns all the adversarial examples of each image, with shape (members, n, ...)."""
        if not hasattr(adversary, "attack_set"):  # a plain function may stand in for an adversary
            return self.attacked_by(adversary)[None]
        return adversary.attack_set(
            self.images, self.labels, student=self.student, teacher=self.teacher
        )

    def required_teacher(self) -> ZeroShotClassifier:
        """Returns the teacher, and raises `InputError` if there is none."""
        if self.teacher is None:
            raise InputError("This objective learns from a teacher, and none was given.")
        return self.teacher


class Objective(Component):
    """The base class of training objectives. A subclass implements `terms`.

    Example:
        >>> class Clean(Objective):
        ...     needs_teacher = False
        ...     def terms(self, lesson, logits, gate):
        ...         return {"task": lesson.loss(logits, lesson.labels).mean()}
        >>> Clean().adversary is None
        True
    """

    adversary: Adversary | None = None
    needs_teacher = True

    def terms(self, lesson: Lesson, logits: Tensor, gate: float) -> Terms:
        """Returns the weighted terms of the loss by name. Their sum is minimised.

        Args:
            lesson: The batch.
            logits: The student's logits on the clean images.
            gate: The weight of the attack, from 0 to 1. At 0, no attack should be computed.
        """
        raise NotImplementedError


objectives: Registry[Objective] = Registry("objective", "arpo.objectives")


@objectives.register("distillation")
class Distillation(Objective):
    """Matches a teacher's predictions on clean images x and on attacked images x'.

        task(x) + clean_weight * KL(T(x) || S(x)) + attacked_weight * KL(T(x') || S(x'))

    Args:
        adversary: The attack that makes x'. Without one, this is plain distillation.
        clean_weight: The weight of the clean divergence, which the paper calls lambda.
        attacked_weight: The weight of the attacked divergence, which the paper calls beta.

    Example:
        >>> Distillation(adversary=MultiObjective(), attacked_weight=2).needs_teacher
        True
    """

    def __init__(
        self,
        *,
        adversary: Adversary | None = None,
        clean_weight: float = 2.5,
        attacked_weight: float = 4.0,
    ) -> None:
        require(
            clean_weight >= 0 and attacked_weight >= 0,
            f"The weights cannot be negative, got {clean_weight} and {attacked_weight}.",
        )
        self.adversary = adversary
        self.clean_weight = clean_weight
        self.attacked_weight = attacked_weight

    def terms(self, lesson: Lesson, logits: Tensor, gate: float) -> Terms:
        def kl_from_teacher(images: Tensor, student_logits: Tensor) -> Tensor:
            with torch.no_grad():
                teacher_logits = lesson.required_teacher()(images)
            return divergence(teacher_logits, student_logits, lesson.labels).mean()

        terms = {
            "task": lesson.loss(logits, lesson.labels).mean(),
            "clean": self.clean_weight * kl_from_teacher(lesson.images, logits),
        }
        weight = gate * self.attacked_weight
        if self.adversary and weight != 0:
            members = lesson.attacked_sets(self.adversary)
            divergences = [kl_from_teacher(images, lesson.student(images)) for images in members]
            terms["attacked"] = weight * torch.stack(divergences).mean()
        return terms


@objectives.register("tecoa")
class TeCoA(Objective):
    """Minimises the task's loss on attacked images (Mao et al., 2023). It needs no teacher.

    Args:
        adversary: The attack to train against. The default is `PGD()`.

    Example:
        >>> TeCoA(adversary=PGD(radius=4 / 255)).needs_teacher
        False
    """

    adversary: Adversary
    needs_teacher = False

    def __init__(self, *, adversary: Adversary | None = None) -> None:
        self.adversary = adversary or PGD()

    def terms(self, lesson: Lesson, logits: Tensor, gate: float) -> Terms:
        terms = {}
        if gate < 1:
            terms["task"] = (1 - gate) * lesson.loss(logits, lesson.labels).mean()
        if gate > 0:
            members = lesson.attacked_sets(self.adversary)
            losses = [lesson.loss(lesson.student(images), lesson.labels) for images in members]
            terms["attacked"] = gate * torch.stack(losses).mean()
        return terms


@objectives.register("fare")
class FARE(Objective):
    """Keeps the embedding of an attacked image near the teacher's embedding of the clean image.

    The loss is their squared distance, so no label is used. The teacher is usually the student as
    it was before tuning (Schlarmann et al., 2024).

    Args:
        adversary: Gives its radius and steps to an attack on that distance. The default is `PGD()`.

    Example:
        >>> student = open_pretrained("google/siglip-base-patch16-224").load()
        >>> task = image_task(read_images("photos", size=32))
        >>> teacher = student.source.load()
        >>> trainer = Distiller(student, task, FARE(), Schedule(steps=1), teacher=teacher)
        >>> _ = trainer.train()
        >>> trainer.step
        1
    """

    adversary: Adversary

    def __init__(self, *, adversary: Adversary | None = None) -> None:
        self.adversary = adversary or PGD()

    def terms(self, lesson: Lesson, logits: Tensor, gate: float) -> Terms:
        with torch.no_grad():
            target = lesson.required_teacher().tower(lesson.images).float()

        def squared_distance(images: Tensor) -> Tensor:
            embeddings = lesson.student.tower(images)
            require(
                embeddings.shape == target.shape,
                f"FARE needs embeddings of one width, but the teacher's is {target.shape[1]} and "
                f"the student's {embeddings.shape[1]}.",
            )
            return (embeddings - target).square().sum(1)

        terms = {}
        if gate < 1:
            terms["clean"] = (1 - gate) * squared_distance(lesson.images).mean()
        if gate > 0:
            with evaluating(lesson.student):
                attacked = self.adversary.maximise(squared_distance, lesson.images)
            terms["attacked"] = gate * squared_distance(attacked).mean()
        return terms
