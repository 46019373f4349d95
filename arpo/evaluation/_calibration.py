"""Whether a model's probabilities mean what they say, and the temperature that makes them."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_BINS = 10


def calibration(logits: Tensor, targets: Tensor) -> dict[str, Any]:
    """The expected calibration "error", and the "bins" of confidence that it sums over.

    `targets` are (rows,) classes, or (rows, labels) of 0s and 1s, each of which is a decision.
    """
    if targets.ndim == 1:
        confidence, right = logits.softmax(-1).amax(-1), logits.argmax(-1) == targets
    else:
        confidence, right = logits.abs().sigmoid().flatten(), ((logits > 0) == targets).flatten()
    places = (confidence * _BINS).long().clamp_max(_BINS - 1)
    bins = [
        {
            "rows": int(own.sum()),
            "confidence": round(float(confidence[own].mean()), 4),
            "accuracy": round(float(right[own].float().mean()), 4),
        }
        for own in places == places.unique()[:, None]
    ]
    error = sum(own["rows"] * abs(own["confidence"] - own["accuracy"]) for own in bins)
    return {"error": round(error / len(places), 4), "bins": bins}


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


def cross_fitted_calibration(logits: Tensor, targets: Tensor) -> dict[str, float]:
    """The best "temperature", and the error that is left where each half takes the other's."""
    even = torch.arange(len(logits)) % 2 == 0
    of_even, of_odd = (fit_temperature(logits[own], targets[own]) for own in (even, ~even))
    scaled = logits / torch.where(even, of_odd, of_even)[:, None]
    return {
        "temperature": round(fit_temperature(logits, targets), 3),
        "error_with_temperature": calibration(scaled, targets)["error"],
    }
