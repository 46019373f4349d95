"""Turns a head's scores into calibrated logits, by its scores on rows that it has not seen."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from arpo.evaluation import fit_temperature
from arpo.heads._ridge import Linear
from arpo.heads._rows import Rows

_FOLDS = 4
_OFFSET_SPREAD = 0.5  # the prior standard deviation of a label's offset
_LOG_FACTOR_SPREAD = 0.7  # that of the factor's logarithm, for scores that are logits already


class Scaling(NamedTuple):
    """logits = factor * scores + offsets. The factor is one number, or one for each label."""

    factor: Tensor
    offsets: Tensor

    def __call__(self, scores: Tensor) -> Tensor:
        return self.factor * scores + self.offsets

    def after(self, head: Linear) -> Linear:
        return Linear(head.weight * self.factor, self(head.bias))


def calibrated(head: Linear, held_out: Rows, shares: Tensor | None) -> tuple[Linear, Rows]:
    """Returns the head rescaled to give logits, and its `held_out` scores rescaled to evidence.

    Evidence is a logit without the log of its label's share.

    For classes the logits include `shares`, by default those of the fit. A number stays as it is.
    """
    if held_out.has_classes:
        fitted_at = held_out.shares
        shares = fitted_at if shares is None else shares
        # A label with no rows keeps the offset by which it is never predicted.
        counts = held_out.labels.bincount(minlength=held_out.outputs)
        offsets = fitted_at.log().where(counts > 0, 0.0)
        held_out = replace(held_out, features=held_out.features - offsets)
        if (counts > 1).sum() > 1:  # a label's only row was scored by a head that lacked the label
            held_out = held_out[counts[held_out.labels] > 1]
        scaling = class_scaling(held_out, shares, from_logits=False)
        evidence = scaling.after(Linear(head.weight, head.bias - offsets))
        head = Linear(evidence.weight, evidence.bias + shares.log())
    elif held_out.targets.ndim > 1:
        scaling = platt_scaling(held_out)
        head = scaling.after(head)
    else:
        return head, held_out
    return head, replace(held_out, features=scaling(held_out.features))


def logit_scaling(held_out: Rows, shares: Tensor | None) -> Scaling:
    """Fits a scaling to scores that are logits already. `shares` is None for multi-label text."""
    if shares is not None:
        return class_scaling(held_out, shares, from_logits=True)
    factor = 1 / fit_temperature(held_out.features, held_out.targets, held_out.effective_counts)
    return Scaling(held_out.features.new_tensor(factor), held_out.features.new_zeros(()))


def checked_scaling(held_out: Rows, shares: Tensor | None) -> Scaling | None:
    """Returns `logit_scaling`, or None unless it lowers the log loss under cross-validation."""
    if len(held_out) < _FOLDS:
        return None
    folds = held_out.groups.argsort(stable=True).argsort() % _FOLDS
    rescaled = torch.empty_like(held_out.features)
    for fold in range(_FOLDS):
        scaling = logit_scaling(held_out[folds != fold], shares)
        rescaled[folds == fold] = scaling(held_out.features[folds == fold])

    def log_loss(scores: Tensor) -> Tensor:
        if shares is None:
            counts = held_out.effective_counts[:, None]
            return functional.binary_cross_entropy_with_logits(scores, held_out.targets, counts)
        losses = functional.cross_entropy(scores + shares.log(), held_out.targets, reduction="none")
        return held_out.weights_at(shares) @ losses

    if log_loss(rescaled) < log_loss(held_out.features):
        return logit_scaling(held_out, shares)
    return None


def class_scaling(held_out: Rows, shares: Tensor, *, from_logits: bool) -> Scaling:
    """Fits the factor and offsets that make scores the evidence for each label.

    The probabilities are then softmax(evidence + log shares). A temperature alone would leave a
    label's probability too high or too low in every row. Priors keep both small where rows are few.

    Args:
        held_out: Its features are the scores, with no label's share in them.
        shares: The rows are weighted to these, so that the fit is best where it will be used.
        from_logits: Whether the scores are roughly calibrated, so that the factor should be near 1.
    """
    scores = held_out.features - held_out.features.amax(1, keepdim=True)
    scores = scores.clamp_min(-1e6)
    weights = held_out.weights_at(shares)
    effective_rows = 1 / weights.square().sum()
    # Targets are smoothed as in Platt scaling, so that separable rows give a finite factor.
    noise = 0.0 if from_logits else 1 / (held_out.effective_rows + 2)

    def log_loss(factor: Tensor | float, offsets: Tensor | float) -> Tensor:
        chances = (factor * scores + offsets + shares.log()).softmax(1)
        right = chances.gather(1, held_out.targets[:, None])[:, 0]
        log_likelihoods = (1 - noise) * (right + 1e-6).log() + noise * (1 + 1e-6 - right).log()
        return -effective_rows * (weights @ log_likelihoods)

    start = 1.0
    if not from_logits:
        gap = max(float(-scores.topk(2).values[:, 1].median()), 1e-12)
        factors = [math.exp(step / 4) / gap for step in range(-12, 13)]
        start = min(factors, key=lambda factor: float(log_loss(factor, 0.0)))

    def objective(log_factor: Tensor, offsets: Tensor) -> Tensor:
        prior = (log_factor / _LOG_FACTOR_SPREAD).square()
        prior = prior + (offsets / _OFFSET_SPREAD).square().sum()
        return (log_loss(start * log_factor.exp(), offsets) + prior / 2) / effective_rows

    log_factor, offsets = _minimised(objective, scores.new_zeros(()), torch.zeros_like(shares))
    return Scaling(start * log_factor.exp(), offsets)


def platt_scaling(held_out: Rows) -> Scaling:
    """Fits a slope and an offset for each label of multi-label text.

    A rare label's slope is drawn to the others'.
    """
    spread, centre = torch.std_mean(held_out.features, 0)
    spread = spread.clamp_min(1e-9)
    standard = (held_out.features - centre) / spread
    counts = held_out.effective_counts[:, None]

    def objective(log_slopes: Tensor, offsets: Tensor) -> Tensor:
        log_loss = functional.binary_cross_entropy_with_logits(
            standard * log_slopes.exp() + offsets, held_out.targets, counts, reduction="sum"
        )
        apart = (log_slopes - log_slopes.mean()).square()
        large = (log_slopes.square() + offsets.square() / 20) / 2
        return (log_loss + (apart + large).sum()) / len(held_out)

    log_slopes, offsets = _minimised(objective, torch.zeros_like(centre), torch.zeros_like(centre))
    slopes = log_slopes.exp() / spread
    return Scaling(slopes, offsets - slopes * centre)


@torch.enable_grad()
def _minimised(objective: Callable[..., Tensor], *start: Tensor) -> list[Tensor]:
    values = [value.clone().requires_grad_() for value in start]
    solver = torch.optim.LBFGS(values, max_iter=100, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        solver.zero_grad()
        loss = objective(*values)
        loss.backward()
        return loss

    solver.step(step)
    return [value.detach() for value in values]
