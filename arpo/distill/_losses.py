"""Losses, with one value for each image.

The shapes of the logits and the labels tell the three kinds of task apart:

    classes:   logits (n, classes),             labels (n,), a class index
    labels:    logits (n, classes),             labels (n, classes), a 0 or 1 for every class
    captions:  logits (n, tokens, vocabulary),  labels (n, tokens), padded with `PADDING`
"""

import torch
from torch import Tensor
from torch.nn import functional

PADDING = -100


def is_multi_label(logits: Tensor, labels: Tensor) -> bool:
    return logits.ndim == labels.ndim


def mean_over_tokens(values: Tensor, labels: Tensor) -> Tensor:
    """Averages values of shape (n, tokens, ...) over each caption's tokens, without the padding."""
    is_token = labels != PADDING
    while is_token.ndim < values.ndim:
        is_token = is_token.unsqueeze(-1)
    return (values * is_token).sum(1) / is_token.sum(1)


def label_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Returns the cross-entropy. With several labels or tokens, it is the mean over them."""
    if logits.ndim == 3:
        token_losses = label_loss(logits.flatten(0, 1).float(), labels.flatten())
        return mean_over_tokens(token_losses.view_as(labels), labels)
    if labels.ndim == 1:
        return functional.cross_entropy(logits, labels, reduction="none")
    label_losses = functional.binary_cross_entropy_with_logits(
        logits, labels.to(logits), reduction="none"
    )
    return label_losses.mean(-1)


def matching_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Returns the image-text contrastive loss: the mean cross-entropy of the two directions."""
    text_to_image = functional.nll_loss(logits.log_softmax(0), labels, reduction="none")
    image_to_text = label_loss(logits, labels)
    return (image_to_text + text_to_image) / 2


def margins(logits: Tensor, labels: Tensor) -> Tensor:
    """Returns the margin of the right answer over each answer, in the shape of the logits.

    The right class's margin over itself is infinite. With several labels, a label's margin is its
    logit, negated where the label is absent.
    """
    if is_multi_label(logits, labels):
        return torch.where(labels.bool(), logits, -logits)
    right = labels.clamp_min(0)[..., None]
    return (logits.gather(-1, right) - logits).scatter(-1, right, torch.inf)


def margin_hinge(logits: Tensor, labels: Tensor) -> Tensor:
    """Returns the margin of the right answer over the runner-up, or 0 if the answer is wrong."""
    hinges = margins(logits, labels).relu()
    if logits.ndim == 3:
        return mean_over_tokens(hinges.amin(-1), labels)
    if labels.ndim == 2:
        return hinges.mean(-1)
    return hinges.amin(-1)


def divergence(teacher: Tensor, student: Tensor, labels: Tensor) -> Tensor:
    """Returns KL(teacher || student) from logits, as the mean over any labels or tokens."""
    is_caption = student.ndim == 3
    if is_multi_label(student, labels):
        teacher = _as_two_classes(teacher)
        student = _as_two_classes(student)
    divergences = functional.kl_div(
        student.log_softmax(-1), teacher.log_softmax(-1), reduction="none", log_target=True
    ).sum(-1)
    if is_caption:
        return mean_over_tokens(divergences, labels)
    return divergences.reshape(len(labels), -1).mean(-1)


def _as_two_classes(logits: Tensor) -> Tensor:
    """Turns each label's logit into a pair whose softmax is the sigmoid and its complement."""
    return torch.stack([logits, torch.zeros_like(logits)], -1)
