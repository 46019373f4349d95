"""The terms that the `loss` keys stand for."""

from collections.abc import Mapping
from typing import Any

from arpo.composer._schema import Config, LossConfig
from arpo.errors import ConfigError, ConfigWarning, notify
from arpo.losses import (
    AdaptiveTemperature,
    ContrastiveLoss,
    Disentanglement,
    QuantileMiner,
    TermWeights,
    check_measure,
)


def build_terms(config: Config, objects: Mapping[str, Any]) -> Disentanglement:
    loss = config.loss
    seed = config.seed
    has_conditional_term = bool(loss.conditional) or config.head.split or config.search.losses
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
        small_labels=loss.small_labels,
        minimize_with=_measure(loss, objects, "minimize"),
        maximize_with=_measure(loss, objects, "maximize"),
        condition_with=_measure(loss, objects, "condition", between_features=has_conditional_term),
    )


def _measure(
    loss: LossConfig, objects: Mapping[str, Any], role: str, *, between_features: bool = False
) -> Any:
    """Returns the checked measure that `loss.ROLE_with` and `loss.ROLE_options` stand for."""
    key = f"loss.{role}_with"
    name = getattr(loss, f"{role}_with")
    options = getattr(loss, f"{role}_options")
    measure = objects.get(key, name)
    if options:
        if key in objects:
            raise ConfigError(f"loss.{role}_options cannot change an object that is built.")
        measure = {**options, "name": name}
    check_measure(key, measure, between_features=between_features)
    return measure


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
