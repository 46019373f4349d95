"""The config's side of `search.budget`: which keys are searched, and each candidate's config."""

import copy
import dataclasses
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from arpo.composer._fit_schema import FIT
from arpo.composer._schema import Config
from arpo.data import Corpus
from arpo.errors import ConfigError
from arpo.optim import ProcessGroup


def check_budget(config: Config, corpora: Collection[Corpus]) -> None:
    has_rows = all(corpus.is_read_whole and not corpus.is_zero_shot for corpus in corpora)
    if not (has_rows and config.head.closed_form):
        raise ConfigError(
            "search.budget is for labelled rows of classification or regression, with a "
            "closed-form head. search.trials serves any task."
        )
    if ProcessGroup().size > 1:
        raise ConfigError("search.budget runs in one process. Start it without a launcher.")


def fixed_keys(config: Config) -> dict[str, Any]:
    """Returns those of the searched keys that the user has set, which are left as they are."""
    options = config.model.options
    values = {
        "model.name": config.model.name,
        "model.options.share": options.get("share", options.get("layers")),
        "train.lr": config.train.lr,
        "train.steps": config.train.steps,
        "data.max_length": config.data.max_length,
        "train.batch_size": config.train.batch_size * config.train.accumulate,
    }
    if config.model.tuning != "top_lora":
        values["model.options.share"] = 1.0
        values["train.lr"] = 0.0  # the range is for LoRA
    default, _ = FIT.resolve()
    if config.strategy.operators != default.strategy.operators:
        values["strategy.operators.fgsm.strength"] = 0.0
    return {key: value for key, value in values.items() if value is not None}


def candidate_config(config: Config, keys: Mapping[str, Any], out: Path | None) -> Config:
    """Returns the config of one plain run, with the candidate's dotted `keys` set."""
    candidate = copy.deepcopy(config)
    candidate.search.budget = 0
    candidate.search.prefer = {}
    candidate.search.limits = {}
    candidate.out = None if out is None else str(out)
    for name, value in keys.items():
        *parents, last = name.split(".")
        section: Any = candidate
        for parent in parents:
            section = section[parent] if isinstance(section, dict) else getattr(section, parent)
        if dataclasses.is_dataclass(section):
            setattr(section, last, value)
        else:
            section[last] = value
    return candidate
