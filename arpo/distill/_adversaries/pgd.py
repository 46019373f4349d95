"""Projected gradient descent on the student alone (Madry et al., 2018)."""

import torch
from torch import Tensor
from torch.nn import functional

from arpo.distill._adversaries.base import Adversary, Classifier, adversaries
from arpo.distill._losses import label_loss
from arpo.perturb import Loss


@adversaries.register("pgd")
class PGD(Adversary):
    """Raises the student's cross-entropy."""

    def loss(self, labels: Tensor, student: Classifier, teacher: Classifier | None) -> Loss:
        return lambda images: label_loss(student(images), labels)


@adversaries.register("targeted")
class TargetedPGD(Adversary):
    """Moves each image towards a random wrong class, or towards flipping one random label."""

    def loss(self, labels: Tensor, student: Classifier, teacher: Classifier | None) -> Loss:
        # The number of classes is not known until the student has answered.
        draws = torch.randint(2**31, (len(labels),)).to(labels.device)

        def nearness(images: Tensor) -> Tensor:
            logits = student(images)
            classes = logits.shape[1]
            if labels.ndim == 2:
                return -label_loss(logits, labels ^ functional.one_hot(draws % classes, classes))
            return -label_loss(logits, (labels + 1 + draws % (classes - 1)) % classes)

        return nearness
