"""The settings of the disentanglement loss that a search may vary."""

from collections.abc import Mapping
from typing import Any

from arpo._component import rebuilt
from arpo.losses import (
    AdaptiveTemperature,
    ContrastiveLoss,
    Disentanglement,
    QuantileMiner,
    TermWeights,
)
from arpo.training import Trainer

# The ranges of the paper's appendix B.4.2, with every weight allowed down to 0.
LOSS_RANGES = {
    "invariant": (0.0, 1.0),
    "specific": (0.0, 1.0),
    "orthogonality": (0.0, 0.5),
    "contrastive": (0.0, 0.3),
    "conditional": (0.0, 0.2),
    "temperature": (0.01, 0.2),
    "positive_quantile": (0.1, 0.9),
    "negative_quantile": (0.1, 0.9),
    "invariant_share": (0.1, 0.9),
}


def loss_settings(trainer: Trainer) -> dict[str, float]:
    """Returns the trainer's value for each of `LOSS_RANGES`."""
    assert trainer.disentanglement
    terms = trainer.disentanglement.get_config()
    pairs = (terms["contrastive"] or ContrastiveLoss()).get_config()
    temperature = pairs["temperature"]
    if isinstance(temperature, AdaptiveTemperature):
        temperature = temperature.get_config()["initial"]
    quantiles = [0.5, 0.5]
    if isinstance(pairs["miner"], QuantileMiner):
        quantiles = list(pairs["miner"].get_config().values())[:2]
    share = trainer.model.tuning.get_config().get("invariant_share", 0.5)
    return dict(zip(LOSS_RANGES, [*terms["weights"], temperature, *quantiles, share], strict=True))


def with_settings(terms: Disentanglement, settings: Mapping[str, float]) -> Disentanglement:
    """Returns the terms, rebuilt with a value for each of `LOSS_RANGES`."""
    pairs = terms.get_config()["contrastive"] or ContrastiveLoss()
    temperature: Any = settings["temperature"]
    if isinstance(pairs.temperature, AdaptiveTemperature):
        temperature = rebuilt(pairs.temperature, initial=temperature)
    miner = QuantileMiner(settings["positive_quantile"], settings["negative_quantile"])
    return rebuilt(
        terms,
        weights=TermWeights(*(settings[name] for name in TermWeights._fields)),
        contrastive=rebuilt(pairs, temperature=temperature, miner=miner),
    )
