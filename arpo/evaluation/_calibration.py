"""Calibration: how well probabilities match frequencies, and the temperature that makes them."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from arpo.evaluation._answers import prediction_mask, target_mask
from arpo.tasks import Task

_BINS = 10
_MIN_PROBABILITY = torch.finfo(torch.float64).eps  # keeps the log loss finite


def calibration(task: Task, logits: Tensor, targets: Tensor) -> dict[str, Any]:
    """Returns the log loss, and the expected calibration error of the answers and of each label.

    The answers' error alone can flatter: a model that gives a label of 5% of the rows a mean
    probability of 0.36 may be as sure of its answers as it is right.
    """
    probabilities = task.probabilities(logits.double())
    truth = target_mask(task, targets)
    predicted = prediction_mask(task, task.decode(logits))
    shares = truth.double().mean(0)
    multi_label = targets.ndim == 2
    if multi_label:  # each (row, label) is an answer
        confidence = torch.where(predicted, probabilities, 1 - probabilities).flatten()
        is_right = (predicted == truth).flatten()
    else:
        confidence = probabilities[predicted]
        is_right = truth[predicted]
    by_label = {
        label: {
            "share": round(float(shares[column]), 6),
            "probability": round(float(probabilities[:, column].mean()), 6),
            **_reliability(probabilities[:, column], truth[:, column], "probability", "share"),
        }
        for column, label in enumerate(task.labels)
    }
    return {
        **_reliability(confidence, is_right, "confidence", "accuracy"),
        "log_loss": _log_loss(probabilities, truth, multi_label),
        "constant_log_loss": _log_loss(shares.expand_as(probabilities), truth, multi_label),
        "labels": by_label,
    }


def _reliability(
    probabilities: Tensor, outcomes: Tensor, probability_key: str, outcome_key: str
) -> dict[str, Any]:
    """Returns the expected calibration "error", and the "bins" of the reliability diagram.

    Each bin holds its mean probability and its mean outcome under the two keys.
    """
    bin_of_row = (probabilities * _BINS).long().clamp_max(_BINS - 1)
    bins = []
    for index in bin_of_row.unique():
        inside = bin_of_row == index
        bins.append(
            {
                "rows": int(inside.sum()),
                probability_key: round(float(probabilities[inside].mean()), 4),
                outcome_key: round(float(outcomes[inside].double().mean()), 4),
            }
        )
    error = sum(part["rows"] * abs(part[probability_key] - part[outcome_key]) for part in bins)
    return {"error": round(error / len(bin_of_row), 4), "bins": bins}


def _log_loss(probabilities: Tensor, truth: Tensor, multi_label: bool) -> float:
    if multi_label:
        likelihoods = torch.where(truth, probabilities, 1 - probabilities)
    else:
        likelihoods = probabilities[truth]
    return round(abs(float(likelihoods.clamp_min(_MIN_PROBABILITY).log().mean())), 4)


def fit_temperature(logits: Tensor, targets: Tensor, counts: Tensor | None = None) -> float:
    """Returns the number to divide the logits by for the lowest log loss.

    A weak prior keeps it near 1 where the rows are few. Each row stands for `counts` rows.
    """
    from scipy.optimize import minimize_scalar

    weights = logits.new_ones(len(logits), 1) if counts is None else counts[:, None]

    def loss(log_temperature: float) -> float:
        scaled = logits.double() / math.exp(log_temperature)
        if targets.ndim == 1:
            nll = functional.nll_loss(weights * scaled.log_softmax(1), targets, reduction="sum")
        else:
            nll = functional.binary_cross_entropy_with_logits(
                scaled, targets, weights, reduction="sum"
            )
        return float(nll) + log_temperature**2

    return math.exp(minimize_scalar(loss, bounds=(-4, 4), method="bounded").x)


def cross_fitted_calibration(task: Task, logits: Tensor, targets: Tensor) -> dict[str, float]:
    """Returns the best temperature, and the calibration error and log loss with a temperature.

    For those two, the even rows take the temperature of the odd ones, and the reverse.
    """
    is_even = torch.arange(len(logits)) % 2 == 0
    even_temperature = fit_temperature(logits[is_even], targets[is_even])
    odd_temperature = fit_temperature(logits[~is_even], targets[~is_even])
    temperatures = torch.where(is_even, odd_temperature, even_temperature)
    scaled = calibration(task, logits / temperatures[:, None], targets)
    return {
        "temperature": round(fit_temperature(logits, targets), 3),
        "error_with_temperature": scaled["error"],
        "log_loss_with_temperature": scaled["log_loss"],
    }
