"""The stage that a rival method stands for, from the `rival` keys."""

import dataclasses
import inspect

from arpo.composer._schema import Config, RivalConfig
from arpo.errors import ConfigError, ConfigWarning, notify
from arpo.training import Attempt, DAdEE, InfoPrompt, Stage, Trainer, UDApter, XPrompt

_STAGES: dict[str, type[Stage]] = {
    stage.name: stage for stage in (Attempt, XPrompt, InfoPrompt, UDApter, DAdEE)
}


def rival_stages(config: Config) -> list[Stage]:
    """A rival's tuning brings its stage under any method, as it is a plain one without it."""
    names = dict.fromkeys((config.method, config.model.tuning))
    kinds = [_STAGES[name] for name in names if name in _STAGES]
    if kinds and config.transfer.run and kinds != [InfoPrompt]:
        raise ConfigError(
            f"{kinds[-1].__name__} makes its own start, so leave transfer.run unset. "
            "ATTEMPT takes earlier prompts as rival.runs."
        )
    given = vars(config.rival)
    options = [{key: given[key] for key in inspect.signature(own).parameters} for own in kinds]
    for key, usual in dataclasses.asdict(RivalConfig()).items():
        if given[key] != usual and not any(key in own for own in options):
            users = (n for n, own in _STAGES.items() if key in inspect.signature(own).parameters)
            notify(
                f"rival.{key} is unused here. It is for the method(s) {', '.join(users)}.",
                ConfigWarning,
            )
    return [kind(**own) for kind, own in zip(kinds, options, strict=True)]


def earlier_tokens(trainer: Trainer) -> float:
    """What a rival's first phase cost. Every task's record has the whole of it."""
    records = next(iter(trainer.stage_records.values()))
    return sum(records.get(name, {}).get("tokens", 0) for name in _STAGES)
