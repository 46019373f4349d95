"""Whether a model's probabilities mean what they say, and the temperature that makes them."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from arpo.tasks import Task

_BINS = 10
_LEAST_PROBABILITY = torch.finfo(torch.float64).eps  # keeps the log loss finite


def flags(task: Task, answers: Sequence[Any]) -> Tensor:
    """(rows, labels): whether each answer, a label or several, holds each of the task's labels."""
    label_sets = [{answer} if isinstance(answer, str) else set(answer) for answer in answers]
    return torch.tensor([[label in labels for label in task.labels] for labels in label_sets])


def target_flags(task: Task, targets: Tensor) -> Tensor:
    """The same for (rows,) classes, or for (rows, labels) of 0s and 1s."""
    if targets.ndim == 1:
        return targets[:, None] == torch.arange(len(task.labels))
    return targets > 0


def calibration(task: Task, logits: Tensor, targets: Tensor) -> dict[str, Any]:
    """The log loss, and the expected calibration error of the answers and of each label.

    The answers' error alone can flatter: a model that gives a label of 5% of the rows a mean
    probability of 0.36 may be as sure of its answers as it is right.
    """
    chances = task.probabilities(logits.double())
    truth = target_flags(task, targets)
    given = flags(task, task.decode(logits))
    shares = truth.double().mean(0)
    multi_label = targets.ndim == 2
    if multi_label:  # each (row, label) is an answer
        confidence = torch.where(given, chances, 1 - chances).flatten()
        right = (given == truth).flatten()
    else:
        confidence = chances[given]
        right = truth[given]
    return {
        **_reliability(confidence, right, "confidence", "accuracy"),
        "log_loss": _log_loss(chances, truth, multi_label),
        "constant_log_loss": _log_loss(shares.expand_as(chances), truth, multi_label),
        "labels": {
            label: {
                "share": round(float(shares[column]), 6),
                "probability": round(float(chances[:, column].mean()), 6),
                **_reliability(chances[:, column], truth[:, column], "probability", "share"),
            }
            for column, label in enumerate(task.labels)
        },
    }


def _reliability(chances: Tensor, outcomes: Tensor, claimed: str, seen: str) -> dict[str, Any]:
    """The "error" and its "bins", whose means of the two tensors go under these names."""
    places = (chances * _BINS).long().clamp_max(_BINS - 1)
    bins = [
        {
            "rows": int(inside.sum()),
            claimed: round(float(chances[inside].mean()), 4),
            seen: round(float(outcomes[inside].double().mean()), 4),
        }
        for inside in places == places.unique()[:, None]
    ]
    error = sum(part["rows"] * abs(part[claimed] - part[seen]) for part in bins)
    return {"error": round(error / len(places), 4), "bins": bins}


def _log_loss(chances: Tensor, truth: Tensor, multi_label: bool) -> float:
    of_the_truth = torch.where(truth, chances, 1 - chances) if multi_label else chances[truth]
    return round(abs(float(of_the_truth.clamp_min(_LEAST_PROBABILITY).log().mean())), 4)


def fit_temperature(logits: Tensor, targets: Tensor) -> float:
    """What to divide the logits by. A weak prior keeps it near 1 where the rows are few."""
    from scipy.optimize import minimize_scalar

    nll = (
        functional.cross_entropy
        if targets.ndim == 1
        else functional.binary_cross_entropy_with_logits
    )

    def loss(log_temperature: float) -> float:
        scaled = logits.double() / math.exp(log_temperature)
        return float(nll(scaled, targets, reduction="sum")) + log_temperature**2

    return math.exp(minimize_scalar(loss, bounds=(-4, 4), method="bounded").x)


def cross_fitted_calibration(task: Task, logits: Tensor, targets: Tensor) -> dict[str, float]:
    """The best "temperature", and the figures that are left where each half takes the other's."""
    even = torch.arange(len(logits)) % 2 == 0
    of_even = fit_temperature(logits[even], targets[even])
    of_odd = fit_temperature(logits[~even], targets[~even])
    left = calibration(task, logits / torch.where(even, of_odd, of_even)[:, None], targets)
    return {
        "temperature": round(fit_temperature(logits, targets), 3),
        "error_with_temperature": left["error"],
        "log_loss_with_temperature": left["log_loss"],
    }
