"""The terms that the `loss` keys stand for, and the test of what they have achieved."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from arpo.composer._schema import LossConfig
from arpo.errors import ConfigWarning, notify
from arpo.evaluation import fixed_sample
from arpo.losses import (
    AdaptiveTemperature,
    ContrastiveLoss,
    Disentanglement,
    QuantileMiner,
    TermWeights,
)
from arpo.training import Trainer

_MOST_TESTED_ROWS = 500
_FEWEST_OF_A_LABEL = 4


def build_terms(loss: LossConfig, seed: int, objects: Mapping[str, Any]) -> Disentanglement:
    roles = "minimize_with", "maximize_with", "condition_with"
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


def independence(trainer: Trainer, method: str) -> dict[str, Any] | None:
    """`Disentanglement.test` on the first task's held-out rows, as metrics.json has it."""
    task, corpus = next(iter(trainer.corpora.items()))
    chosen = set(fixed_sample(corpus.holdout, _MOST_TESTED_ROWS, trainer.args.seed))
    rows = [row for row in corpus.holdout if row in chosen][:_MOST_TESTED_ROWS]
    labels = _numbered([row.label if corpus.has_classes else None for row in rows])
    features = trainer.predictor(task).features(rows)
    if "invariant" not in features:
        lack = "this model has no DI and DS features"
    elif labels.bincount().max() < _FEWEST_OF_A_LABEL:
        lack = f"no label has {_FEWEST_OF_A_LABEL} held-out rows"
    else:
        tests = Disentanglement.test(
            *(features["invariant"], features["specific"]),
            *(labels, _numbered([row.domain for row in rows])),
            method=method,
            seed=trainer.args.seed,
        )
        return {"method": method, "rows": len(rows)} | {k: v._asdict() for k, v in tests.items()}
    notify(f"evaluation.independence_test is left out: {lack}.", ConfigWarning)
    return None


def _temperature(loss: LossConfig) -> float | AdaptiveTemperature:
    if variance := loss.temperature_variance:
        return AdaptiveTemperature(loss.temperature, rule="variance", target=variance)
    return AdaptiveTemperature(loss.temperature) if loss.adapt_temperature else loss.temperature


def _numbered(names: list[Any]) -> Tensor:
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    return torch.tensor([numbers[name] for name in names])
