"""An attack that makes a set of examples for each image, spread along its Pareto front."""

import torch
from torch import Tensor

from arpo.distill._adversaries.base import RADIUS, STEPS, Adversary, Classifier, adversaries
from arpo.distill._adversaries.moo import MultiObjective
from arpo.distill._losses import is_multi_label, label_loss, margins, mean_over_tokens
from arpo.errors import require, unknown
from arpo.kernels import pairwise_distances
from arpo.perturb import Loss

_SPACES = ("rivals", "class_index")
# The ideal point lies this far below the best values so far, so that the weights always count.
_IDEAL_OFFSET = 1.0


@adversaries.register("moo_set")
class ParetoSet(Adversary):
    """Makes several adversarial examples of each image, with different Tchebycheff weights.

    With `space="rivals"`, an image's wrong classes are ranked by their logits at the start, and
    put alternately into two groups. The objective F_i is the right class's margin over group i, as
    a soft minimum. The two ends of the Pareto front cross the nearest and the second nearest
    decision boundary, and the middle of the front is where those boundaries meet.

    `attack_set` returns all the members, and training uses them all. Calling the adversary returns
    the member with the highest loss for each image.

    Args:
        steps: The number of gradients for each image, divided evenly among its members.
        members: The number of adversarial examples for each image.
        space: "rivals", which does not depend on the order of the classes, or "class_index", the
            objectives of `MultiObjective`.
        gamma_teacher: The weight of fooling the teacher, if one is given.
        repulsion: The weight of the term that keeps an image's members apart.
        sigma: The repulsion decays over a distance of sigma squared.

    Example:
        >>> images, labels = torch.rand(4, 3, 8, 8), torch.tensor([0, 1, 2, 0])
        >>> student = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 3))
        >>> ParetoSet(members=2, steps=4).attack_set(images, labels, student=student).shape
        torch.Size([2, 4, 3, 8, 8])
    """

    def __init__(
        self,
        *,
        radius: float = RADIUS,
        steps: int = STEPS,
        step_size: float | None = None,
        members: int = 2,
        space: str = "rivals",
        gamma_teacher: float = 0.0,
        repulsion: float = 1.0,
        sigma: float = 0.05,
    ) -> None:
        super().__init__(radius=radius, steps=steps, step_size=step_size)
        require(
            1 <= members <= steps,
            f"members must be from 1 to steps, which they share, got {members} and {steps} steps.",
        )
        require(space in _SPACES, unknown("space", space, _SPACES))
        self._member_search = Adversary(radius=radius, steps=steps // members, step_size=step_size)
        self._class_index_space = MultiObjective(
            gamma_teacher=gamma_teacher, repulsion=repulsion, sigma=sigma
        )
        self.members = members
        self.space = space
        self.gamma_teacher = gamma_teacher
        self.repulsion = repulsion
        self.sigma = sigma

    def attack_set(
        self,
        images: Tensor,
        labels: Tensor,
        *,
        student: Classifier,
        teacher: Classifier | None = None,
    ) -> Tensor:
        labels = self._checked_labels(images, labels)
        copies = images.expand(self.members, *images.shape)
        if not len(images):
            return copies.detach().clone()
        with self._attacking(student, teacher):
            loss = self._checked_loss(labels.clone(), student, teacher)
            return self._member_search.maximise(loss, copies)

    def loss(self, labels: Tensor, student: Classifier, teacher: Classifier | None) -> Loss:
        """Returns the function to maximise, which takes images of shape (members, n, ...)."""
        weights = self._draw_weights(labels)
        ideal = torch.full((len(labels), 2), torch.inf, device=labels.device)
        order: Tensor | None = None  # of the classes, fixed at the first step

        def objectives(images: Tensor) -> Tensor:
            nonlocal order
            logits = student(images)
            if order is None:
                order = self._class_order(logits.detach(), labels)
            if self.space == "class_index":
                return self._class_index_space.objectives(
                    images, labels, student=lambda _: logits, teacher=teacher, order=order
                )
            points = _margins_over_two_groups(logits, labels, order)
            if teacher is not None and self.gamma_teacher:
                points = points - self.gamma_teacher * label_loss(teacher(images), labels)[:, None]
            return points

        def negative_cost(members: Tensor) -> Tensor:
            nonlocal ideal
            points = torch.stack([objectives(images) for images in members])
            ideal = ideal.minimum(points.detach().amin(0) - _IDEAL_OFFSET)
            tchebycheff = (weights * (points - ideal)).amax(-1)
            return -tchebycheff - self.repulsion * self._crowding(points)

        return negative_cost

    def _attack(
        self, images: Tensor, labels: Tensor, student: Classifier, teacher: Classifier | None
    ) -> Tensor:
        members = self.attack_set(images, labels, student=student, teacher=teacher)
        with torch.no_grad():
            losses = [label_loss(student(member).float(), labels) for member in members]
        strongest = torch.stack(losses).argmax(0)
        return members[strongest, torch.arange(len(images), device=images.device)]

    def _draw_weights(self, labels: Tensor) -> Tensor:
        """Returns the Tchebycheff weights, with shape (members, n, 2).

        Each member has a segment of the front, and the batch's images spread evenly within it.
        """
        within_segment = (torch.randperm(len(labels)) + 0.5) / len(labels)
        segment = torch.arange(self.members)[:, None]
        first_weight = ((segment + within_segment) / self.members).to(labels.device)
        return torch.stack([first_weight, 1 - first_weight], -1)

    def _class_order(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Returns a random numbering of the classes, or each image's rivals from the nearest on."""
        if self.space == "class_index":
            return torch.randperm(logits.shape[-1])
        ranking = margins(logits, labels).argsort(-1)
        if is_multi_label(logits, labels):
            return ranking  # every label is a rival
        return ranking[..., :-1]  # the right class ranks last, and is no rival

    def _crowding(self, points: Tensor) -> Tensor:
        """Returns how close each member is to the same image's others, with shape (members, n)."""
        by_image = points.transpose(0, 1).contiguous()
        closeness = (-pairwise_distances(by_image) / self.sigma**2).exp()
        diagonal = torch.eye(self.members, dtype=torch.bool, device=points.device)
        return closeness.masked_fill(diagonal, 0).sum(-1).T


def _margins_over_two_groups(logits: Tensor, labels: Tensor, rivals: Tensor) -> Tensor:
    """Returns the soft minimum of the margins over the even and over the odd rivals: (n, 2)."""
    ranked = margins(logits, labels).gather(-1, rivals)
    second = min(1, ranked.shape[-1] - 1)  # a lone rival is in both groups
    groups = [ranked[..., ::2], ranked[..., second::2]]
    points = torch.stack([-(-group).logsumexp(-1) for group in groups], -1)
    if logits.ndim == 3:
        return mean_over_tokens(points, labels)
    return points
