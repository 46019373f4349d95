"""Projected gradient descent on the student alone (Madry et al., 2018)."""

import torch
from torch import Tensor
from torch.nn import functional

from arpo.distill._adversaries.base import Adversary, Classifier, adversaries
from arpo.distill._losses import label_loss
from arpo.perturb import Loss


@adversaries.register("pgd")
class PGD(Adversary):
    """Raises the student's cross-entropy.

    Example:
        >>> images, labels = torch.rand(4, 3, 8, 8), torch.tensor([0, 1, 2, 0])
        >>> student = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 3))
        >>> attacked = PGD(radius=0.01, steps=2)(images, labels, student=student)
        >>> bool((attacked - images).abs().max() < 0.011)
        True
    """

    def loss(self, labels: Tensor, student: Classifier, teacher: Classifier | None) -> Loss:
        return lambda images: label_loss(student(images), labels)


@adversaries.register("targeted")
class TargetedPGD(Adversary):
    """Moves each image towards a random wrong class, or towards flipping one random label.

    Example:
        >>> images, labels = torch.rand(4, 3, 8, 8), torch.tensor([0, 1, 2, 0])
        >>> student = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 3))
        >>> attacked = TargetedPGD(radius=0.01, steps=2)(images, labels, student=student)
        >>> bool((attacked - images).abs().max() < 0.011)
        True
    """

    def loss(self, labels: Tensor, student: Classifier, teacher: Classifier | None) -> Loss:
        # The number of classes is not known until the student has answered.
        draws = torch.randint(2**31, (len(labels),)).to(labels.device)

        def negative_target_loss(images: Tensor) -> Tensor:
            logits = student(images)
            return -label_loss(logits, _wrong_labels(logits, labels, draws))

        return negative_target_loss


def _wrong_labels(logits: Tensor, labels: Tensor, draws: Tensor) -> Tensor:
    """Returns the labels to aim at, chosen by one random integer for each image."""
    classes = logits.shape[-1]
    if logits.ndim == 3:  # every token of a caption is changed, and its padding is kept
        wrong_tokens = (labels + 1 + draws[:, None] % (classes - 1)) % classes
        return wrong_tokens.where(labels >= 0, labels)
    if labels.ndim == 2:  # one of several labels is flipped
        return labels ^ functional.one_hot(draws % classes, classes)
    return (labels + 1 + draws % (classes - 1)) % classes
