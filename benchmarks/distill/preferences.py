"""Another reading of MOO-AD's solver: one targeted adversary for each preference vector."""

import torch
from torch.nn import functional

from arpo.distill import Adversary


class TargetedPreferences(Adversary):
    """Aims each image at its place on the front, which lies between two of its wrong classes.

    The front is the line of class indices. On a line, evenly spaced points are those whose Riesz
    energy is least, in the limit of a steep potential. As in MOO-AD, the loss of the right class
    is raised too.
    """

    def loss(self, labels, student, teacher):
        places = (torch.randperm(len(labels)) + torch.rand(())) / len(labels)
        targets = None  # set at the first step, when the logits show the classes

        def gain(images):
            nonlocal targets
            logits = student(images)
            if targets is None:
                targets = soft_targets(places, labels, torch.randperm(logits.shape[1]))
            from_label = functional.cross_entropy(logits, labels, reduction="none")
            from_target = functional.cross_entropy(logits, targets, reduction="none")
            return from_label - from_target

        return gain


def soft_targets(places, labels, order):
    """Returns probabilities (n, classes) that put each image at its place in [0, 1) along `order`.

    Each image's line leaves out its label.
    """
    count = len(labels)
    classes = len(order)
    every_class = order.expand(count, classes)
    wrong_classes = every_class[every_class != labels[:, None]].view(count, classes - 1)
    position = places[:, None] * (classes - 2)
    closeness = (1 - (position - torch.arange(classes - 1)).abs()).clamp_min(0)
    return torch.zeros(count, classes).scatter(1, wrong_classes, closeness)
