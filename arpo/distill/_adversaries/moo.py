"""The multi-objective adversary of MOO-AD, reconstructed from the paper's supplement."""

import torch
from torch import Tensor

from arpo.distill._adversaries.base import RADIUS, STEPS, Adversary, Classifier, adversaries
from arpo.distill._losses import label_loss, margin_hinge, mean_over_tokens
from arpo.errors import require, unknown
from arpo.kernels import pairwise_distances
from arpo.perturb import Loss

_PENALTIES = {
    "hinge": margin_hinge,
    "cross_entropy": lambda logits, labels: -label_loss(logits, labels),
}


@adversaries.register("moo")
class MultiObjective(Adversary):
    """Spreads a batch over the student's decision boundaries, by Tchebycheff decomposition.

        f = the student's expected class index, scaled to [0, 1]
        F = (f, 1 - f) + gamma_student * penalty(student) + gamma_teacher * penalty(teacher)
        minimise max_i w_i * (F_i - z_i) + repulsion * sum_others exp(-|F - F_other| / sigma^2)

    Each image has its own weights w. The ideal point z holds the lowest value of each objective
    that the batch has reached so far.

    Args:
        gamma_student: The weight of fooling the student.
        gamma_teacher: The weight of fooling the teacher, if one is given.
        penalty: "cross_entropy" is minus the cross-entropy, which has no lower bound. "hinge" is
            the margin of the right class, and is 0 once the model is fooled.
        repulsion: The weight of the term that keeps the batch's images apart (Eq. 14).
        sigma: The repulsion decays over a distance of sigma squared.
        temperature: Softens the softmax in f, whose gradient vanishes where it saturates.
        shuffle: Renumbers the classes for each batch, so that no class is always in the middle.

    Example:
        >>> images, labels = torch.rand(4, 3, 8, 8), torch.tensor([0, 1, 2, 0])
        >>> student = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 3))
        >>> attacked = MultiObjective(radius=0.01, steps=2)(images, labels, student=student)
        >>> bool((attacked - images).abs().max() < 0.011)
        True
    """

    def __init__(
        self,
        *,
        radius: float = RADIUS,
        steps: int = STEPS,
        step_size: float | None = None,
        gamma_student: float = 1.0,
        gamma_teacher: float = 1.0,
        penalty: str = "cross_entropy",
        repulsion: float = 1.0,
        sigma: float = 0.05,
        temperature: float = 1.0,
        shuffle: bool = True,
    ) -> None:
        super().__init__(radius=radius, steps=steps, step_size=step_size)
        require(penalty in _PENALTIES, unknown("penalty", penalty, _PENALTIES))
        require(
            min(gamma_student, gamma_teacher, repulsion) >= 0,
            "gamma_student, gamma_teacher and repulsion cannot be negative, got "
            f"{gamma_student}, {gamma_teacher} and {repulsion}.",
        )
        require(
            sigma > 0 and temperature > 0,
            f"sigma and temperature must be above 0, got {sigma} and {temperature}.",
        )
        self.gamma_student = gamma_student
        self.gamma_teacher = gamma_teacher
        self.penalty = penalty
        self.repulsion = repulsion
        self.sigma = sigma
        self.temperature = temperature
        self.shuffle = shuffle

    def objectives(
        self,
        images: Tensor,
        labels: Tensor,
        *,
        student: Classifier,
        teacher: Classifier | None = None,
        order: Tensor | None = None,
    ) -> Tensor:
        """Returns the two objectives F of each image, with shape (n, 2).

        `order` is a permutation that renumbers the classes.
        """
        logits = student(images)
        penalty_of = _PENALTIES[self.penalty]
        penalty = self.gamma_student * penalty_of(logits, labels)
        if teacher is not None and self.gamma_teacher:
            penalty = penalty + self.gamma_teacher * penalty_of(teacher(images), labels)

        scaled_indices = torch.linspace(0, 1, logits.shape[-1])
        if order is not None:
            scaled_indices = scaled_indices[order]
        probabilities = (logits / self.temperature).softmax(-1)
        expected_index = (probabilities * scaled_indices.to(logits)).sum(-1)
        if logits.ndim == 3:
            expected_index = mean_over_tokens(expected_index, labels)
        return torch.stack([expected_index, 1 - expected_index], 1) + penalty[:, None]

    def loss(self, labels: Tensor, student: Classifier, teacher: Classifier | None) -> Loss:
        # The weights are evenly spaced, and never 0: an image would ignore that objective.
        first_weight = ((torch.randperm(len(labels)) + 0.5) / len(labels)).to(labels.device)
        weights = torch.stack([first_weight, 1 - first_weight], 1)
        ideal = torch.full((2,), torch.inf, device=labels.device)
        order: Tensor | None = None  # drawn at the first step, when the logits show the classes

        def negative_cost(images: Tensor) -> Tensor:
            nonlocal ideal, order
            logits = student(images)
            if self.shuffle and order is None:
                order = torch.randperm(logits.shape[-1])
            points = self.objectives(
                images, labels, student=lambda _: logits, teacher=teacher, order=order
            )
            ideal = ideal.minimum(points.detach().amin(0))
            tchebycheff = (weights * (points - ideal)).amax(1)
            return -tchebycheff - self.repulsion * self._crowding(points)

        return negative_cost

    def _crowding(self, points: Tensor) -> Tensor:
        """Returns how close each point is to the others: the sum in the repulsion term."""
        closeness = (-pairwise_distances(points) / self.sigma**2).exp()
        diagonal = torch.eye(len(points), dtype=torch.bool, device=points.device)
        return closeness.masked_fill(diagonal, 0).sum(1)
