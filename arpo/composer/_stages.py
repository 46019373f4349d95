"""The stages that a config stands for."""

import dataclasses
from typing import cast

from arpo.composer._schema import Config, RivalConfig
from arpo.errors import ConfigError, ConfigWarning, notify
from arpo.losses import Disentanglement
from arpo.rivals import Rival, rivals
from arpo.training import (
    Calibration,
    ClosedFormHead,
    Refit,
    Respelling,
    SelfTraining,
    Stage,
    Transfer,
    Trust,
)


def build_stages(config: Config, terms: Disentanglement) -> list[Stage]:
    head = config.head
    transfer = config.transfer
    if head.threshold and not head.calibrate:
        raise ConfigError("head.threshold needs head.calibrate=true.")
    rival_stages = _build_rivals(config)
    stages: list[Stage] = []
    if transfer.run:
        stages.append(Transfer(transfer.run, keep=transfer.keep, freeze=transfer.freeze))
    stages += rival_stages
    stages.append(
        ClosedFormHead(
            head.penalty,
            split=head.split,
            independence=head.independence,
            invariant_width=head.invariant_width,
            search=head.search,
            terms=terms,
            names=head.names,
        )
    )
    if head.self_training:
        stages.append(SelfTraining())
    if config.model.respell:
        stages.append(Respelling(glossary=config.model.glossary))
    if head.calibrate:
        stages.append(Calibration(threshold=head.threshold, threshold_labels=head.threshold_labels))
    stages.append(Trust())
    if head.refit:
        stages.append(Refit())
    return stages


def _build_rivals(config: Config) -> list[Rival]:
    """A rival's tuning brings its stage under any method, as it would be a plain one without it."""
    values = dataclasses.asdict(config.rival)
    names = [name for name in dict.fromkeys((config.method, config.model.tuning)) if name in rivals]
    for name in names:
        if config.transfer.run and _rival_class(name).makes_the_start:
            raise ConfigError(
                f"{_rival_class(name).__name__} makes its own start, so leave transfer.run unset. "
                "ATTEMPT takes earlier prompts as rival.runs."
            )
    for key, default in dataclasses.asdict(RivalConfig()).items():
        if values[key] != default:
            users = [name for name in rivals.names() if key in _rival_class(name).options]
            if not set(users) & set(names):
                notify(
                    f"rival.{key} is unused here. It is for the method(s) {', '.join(users)}.",
                    ConfigWarning,
                )
    stages = []
    for name in names:
        keys = _rival_class(name).options
        if not values.keys() >= set(keys):
            raise ConfigError(
                f"The options of the rival {name!r} must be among the `rival` keys: "
                f"{', '.join(values)}. Got {', '.join(keys)}."
            )
        options = {key: values[key] for key in keys}
        stages.append(rivals.create(name, **options))
    return stages


def _rival_class(name: str) -> type[Rival]:
    return cast(type[Rival], rivals.get(name))
