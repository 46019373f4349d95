"""The terms that the `loss` keys stand for."""

from collections.abc import Mapping
from typing import Any

from arpo.composer._schema import LossConfig
from arpo.errors import ConfigWarning, notify
from arpo.losses import (
    AdaptiveTemperature,
    ContrastiveLoss,
    Disentanglement,
    QuantileMiner,
    TermWeights,
)


def build_terms(loss: LossConfig, seed: int, objects: Mapping[str, Any]) -> Disentanglement:
    roles = ("minimize_with", "maximize_with", "condition_with")
    return Disentanglement(
        weights=TermWeights(*(getattr(loss, name) for name in TermWeights._fields)),
        beta_invariant=loss.beta_invariant,
        beta_specific=loss.beta_specific,
        contrastive=ContrastiveLoss(
            _temperature(loss),
            miner=QuantileMiner(*loss.quantiles) if loss.quantiles else None,
            mixing=loss.mixing,
            seed=seed,
        ),
        seed=seed,
        spectral=loss.spectral,
        alignment=loss.alignment,
        uniformity=loss.uniformity,
        **{role: objects.get(f"loss.{role}", getattr(loss, role)) for role in roles},
    )


def notify_of_idle_keys(loss: LossConfig) -> None:
    for name in ("mixing", "temperature_variance"):
        if getattr(loss, name) and not loss.contrastive:
            notify(
                f"loss.{name} is unused. It shapes the term that loss.contrastive weights.",
                ConfigWarning,
            )


def _temperature(loss: LossConfig) -> float | AdaptiveTemperature:
    if loss.temperature_variance:
        target = loss.temperature_variance
        return AdaptiveTemperature(loss.temperature, rule="variance", target=target)
    return AdaptiveTemperature(loss.temperature) if loss.adapt_temperature else loss.temperature
