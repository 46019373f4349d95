"""Losses of each row. Labels are class indices (n,), or a 0 or 1 for every class (n, classes)."""

import torch
from torch import Tensor
from torch.nn import functional


def label_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy. With several labels, the mean of their binary cross-entropies."""
    if labels.ndim == 1:
        return functional.cross_entropy(logits, labels, reduction="none")
    return functional.binary_cross_entropy_with_logits(
        logits, labels.to(logits), reduction="none"
    ).mean(-1)


def matching_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The image-text contrastive loss: each image picks its caption, and the caption its image."""
    picks_image = functional.nll_loss(logits.log_softmax(0), labels, reduction="none")
    return (label_loss(logits, labels) + picks_image) / 2


def margin_hinge(logits: Tensor, labels: Tensor) -> Tensor:
    """By how much the right answer leads, and 0 once it has lost."""
    if labels.ndim == 2:
        return torch.where(labels.bool(), logits, -logits).relu().mean(-1)
    rival = logits.scatter(1, labels[:, None], -torch.inf).amax(1)
    return (logits.gather(1, labels[:, None])[:, 0] - rival).relu()


def divergence(teacher: Tensor, student: Tensor, labels: Tensor) -> Tensor:
    """KL(teacher || student) from logits. With several labels, its mean over them."""
    if labels.ndim == 2:
        teacher, student = (torch.stack([x, torch.zeros_like(x)], -1) for x in (teacher, student))
    terms = functional.kl_div(
        student.log_softmax(-1), teacher.log_softmax(-1), reduction="none", log_target=True
    ).sum(-1)
    return terms.reshape(len(labels), -1).mean(-1)
