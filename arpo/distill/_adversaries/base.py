"""The base class of the adversaries: input checks, and projected gradient ascent."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Protocol

import torch
from torch import Tensor

from arpo._component import Component
from arpo.distill._modes import evaluating
from arpo.errors import require
from arpo.perturb import Loss, ascend, loss_gradient, random_offset
from arpo.registry import Registry

Classifier = Callable[[Tensor], Tensor]  # from images in [0, 1] to logits
RADIUS = 2 / 255
STEPS = 10


class Attack(Protocol):
    """Any function with the call signature of an `Adversary`."""

    def __call__(
        self,
        images: Tensor,
        labels: Tensor,
        *,
        student: Classifier,
        teacher: Classifier | None = None,
    ) -> Tensor: ...


class Adversary(Component):
    """Maximises a loss by projected sign steps, within an l-infinity ball and within [0, 1].

    A subclass implements `loss`. The search starts at a random point of the ball, which is drawn
    from torch's default generator.

    Args:
        radius: The most that a pixel may change, on the scale of 0 to 1.
        steps: The number of gradient steps.
        step_size: The length of a step. The default is 2.5 * radius / steps, which is enough to
            cross the ball, but at least radius / 4, since shorter steps stick in poor local maxima.

    Example:
        >>> issubclass(adversaries.get("moo"), Adversary)
        True
    """

    def __init__(
        self, *, radius: float = RADIUS, steps: int = STEPS, step_size: float | None = None
    ) -> None:
        require(0 <= radius <= 1, f"radius must be from 0 to 1, as in 8 / 255, got {radius}.")
        require(steps >= 1, f"steps must be at least 1, got {steps}.")
        require(step_size is None or step_size > 0, f"step_size must be above 0, got {step_size}.")
        self.radius = radius
        self.steps = steps
        self.step_size = step_size or radius * max(2.5 / steps, 0.25)

    def __call__(
        self,
        images: Tensor,
        labels: Tensor,
        *,
        student: Classifier,
        teacher: Classifier | None = None,
    ) -> Tensor:
        """Returns the attacked images. The models' modes, statistics and gradients do not change.

        Args:
            images: (n, ...) from 0 to 1. Any normalisation belongs inside the models.
            labels: Class indices (n,), or a 0 or 1 for every class (n, classes).
            student: The classifier to attack.
            teacher: A second classifier over the same classes, for adversaries that attack both.
        """
        labels = self._checked_labels(images, labels)
        if not len(images):
            return images.detach().clone()
        with self._attacking(student, teacher):
            return self._attack(images, labels.clone(), student, teacher)

    def attack_set(
        self,
        images: Tensor,
        labels: Tensor,
        *,
        student: Classifier,
        teacher: Classifier | None = None,
    ) -> Tensor:
        """Returns the adversarial examples to train on, with shape (members, n, ...).

        Most adversaries make one member for each image.
        """
        return self(images, labels, student=student, teacher=teacher)[None]

    def loss(self, labels: Tensor, student: Classifier, teacher: Classifier | None) -> Loss:
        """Returns the function of the images to maximise. It is called once for each batch."""
        raise NotImplementedError

    def maximise(self, loss: Loss, images: Tensor) -> Tensor:
        """Runs the search on any loss, such as one that needs no labels."""
        # Half precision is too coarse to add up small steps.
        start = images.detach().to(torch.promote_types(images.dtype, torch.float32))
        radius = start.new_tensor(self.radius)
        step_size = start.new_tensor(self.step_size)

        offset = random_offset(start, radius, "linf", torch.default_generator)
        point = (start + offset).clamp_(0, 1)
        for _ in range(self.steps):
            gradient = loss_gradient(loss, point.to(images.dtype))
            offset = ascend(point - start, gradient, step_size, radius, "linf")
            point = (start + offset).clamp_(0, 1)
        if point.dtype == images.dtype:
            return point

        # Rounding to half precision may push a pixel out of the ball. Such a pixel steps back.
        rounded = point.to(images.dtype)
        outside = (rounded - start).abs() > radius
        return torch.where(outside, rounded.nextafter(images.detach()), rounded)

    def _attack(
        self, images: Tensor, labels: Tensor, student: Classifier, teacher: Classifier | None
    ) -> Tensor:
        """Attacks a batch that has been checked and is not empty."""
        return self.maximise(self._checked_loss(labels, student, teacher), images)

    @contextlib.contextmanager
    def _attacking(self, student: Classifier, teacher: Classifier | None) -> Iterator[None]:
        """Puts the models in eval mode, and leaves inference mode, whose tensors have no gradient.

        A copy that is made inside the block is an ordinary tensor.
        """
        is_recording = torch.is_grad_enabled()
        with (
            evaluating(student, teacher),
            torch.inference_mode(False),
            torch.set_grad_enabled(is_recording),
        ):
            yield

    def _checked_labels(self, images: Tensor, labels: Tensor) -> Tensor:
        check_batch(images, labels)
        return labels.to(images.device, torch.long)

    def _checked_loss(
        self, labels: Tensor, student: Classifier, teacher: Classifier | None
    ) -> Loss:
        student = _with_checked_logits(student, labels, "student")
        if teacher is not None:
            teacher = _with_checked_logits(teacher, labels, "teacher")
        return self.loss(labels, student, teacher)


def check_batch(images: Tensor, labels: Tensor) -> None:
    """Raises `InputError` unless the images are floats in [0, 1], with integer labels to match."""
    require(images.is_floating_point(), f"images must be floats from 0 to 1, got {images.dtype}.")
    require(
        labels.ndim in (1, 2) and labels.shape[:1] == images.shape[:1],
        f"labels must be (n,) or (n, classes) for images of shape {tuple(images.shape)}, got "
        f"{tuple(labels.shape)}.",
    )
    require(bool((labels == labels.long()).all()), "labels must be whole numbers.")
    if len(images):
        lowest, highest = images.detach().aminmax()
        require(
            bool(lowest >= 0 and highest <= 1),
            f"images must be from 0 to 1, got {lowest:.3g} to {highest:.3g}. Normalise them inside "
            "the model, so that the radius is measured on pixels.",
        )


def _with_checked_logits(model: Classifier, labels: Tensor, role: str) -> Classifier:
    """Wraps a model so that it returns float32 logits, and raises if they do not fit the labels."""
    lowest = int(labels.min())
    highest = int(labels.max())

    def classify(images: Tensor) -> Tensor:
        logits = model(images)
        require(
            isinstance(logits, Tensor) and logits.requires_grad,
            f"The {role} must return a tensor of logits that is differentiable in the images.",
        )
        if labels.ndim == 2:
            # A caption's logits have a third axis, over the vocabulary.
            fits = logits.shape[:2] == labels.shape
        else:
            fits = logits.ndim == 2 and lowest >= 0 and logits.shape[1] > max(highest, 1)
        require(
            fits,
            f"The {role}'s logits of shape {tuple(logits.shape)} do not fit labels of shape "
            f"{tuple(labels.shape)}, from {lowest} to {highest}. Each class needs a logit.",
        )
        return logits.float()

    return classify


adversaries: Registry[Adversary] = Registry("adversary", "arpo.adversaries")
