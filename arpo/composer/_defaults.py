"""The defaults that depend on more than the method: on a folder, an earlier run, or the data."""

import dataclasses
import math
import os
from collections.abc import Mapping
from typing import Any

from arpo.composer._claim import saved_config
from arpo.composer._fit_schema import FIT
from arpo.composer._schema import Config
from arpo.composer._yaml import Settings
from arpo.data._corpus import Corpus
from arpo.models import tunings
from arpo.models._backbone import FORMAT_1_BACKBONE
from arpo.registry import takes
from arpo.runs._folder import CONFIG, MANIFEST, RunFolder

_BACKBONE = "intfloat/e5-small-v2"
# A few thousand questions do not teach a small encoder to read.
_READING_BACKBONE = "distilbert/distilbert-base-cased-distilled-squad"
_FEWEST_STEPS, _FEWEST_FROM_SCRATCH, _MOST_STEPS = 50, 300, 2000
_OPTIONS = {"gate.name": "gate.options.", "model.tuning": "model.options."}


def resolve_run(
    *layers: Settings, fallback: Settings | None = None
) -> tuple[Config, dict[str, Any]]:
    """As `FIT.resolve`. In a folder that holds a run, a key that is not given keeps its value.

    `fallback` is for keys that neither the layers nor such a folder settle.
    """
    given = {name: value for layer in layers for name, value in FIT.flatten(layer).items()}
    if stored := _config_in(given.get("out")):
        kept = FIT.flatten(dataclasses.asdict(stored))
        for name, options in _OPTIONS.items():
            if isinstance(given.get(name), str) and given[name] != kept[name]:
                kept = {key: value for key, value in kept.items() if not key.startswith(options)}
        return FIT.resolve(kept, given, preset=False)
    return FIT.resolve(_from_transfer(given), fallback or {}, given)


def fill_from_data(config: Config, corpora: Mapping[str, Corpus]) -> None:
    """Chooses the backbone, and the steps for one pass over the rows, where they are unset."""
    layouts, train = {corpus.layout for corpus in corpora.values()}, config.train
    if config.model.name is None:
        config.model.name = _READING_BACKBONE if layouts == {"extractive_qa"} else _BACKBONE
    if train.steps is None:
        starts_well = config.model.name == _READING_BACKBONE or (
            config.head.closed_form and layouts <= {"classification", "regression"}
        )
        fewest = len(corpora) * (_FEWEST_STEPS if starts_well else _FEWEST_FROM_SCRATCH)
        rows = sum(len(corpus.train) for corpus in corpora.values())
        one_pass = math.ceil(rows / (train.batch_size * train.accumulate))
        train.steps = max(fewest, min(one_pass, _MOST_STEPS))


def _config_in(path: object) -> Config | None:
    if not (path and isinstance(path, str | os.PathLike)):
        return None
    folder = RunFolder(path)
    is_run = folder.has(MANIFEST) and folder.has(CONFIG) and folder.manifest().get("kind") == "fit"
    return saved_config(folder, FIT) if is_run else None


def _from_transfer(given: Settings) -> dict[str, Any]:
    """The earlier run's weights mean something only on its backbone, and in its tuning."""
    if (earlier := _config_in(given.get("transfer.run"))) is None:
        return {}
    model, defaults = earlier.model, dict[str, Any]()
    if given.get("model.name") is None:
        recorded = RunFolder(given["transfer.run"]).manifest()["backbone"]
        names = ("name", "revision", "pooling", "input_prefix")
        defaults = {f"model.{name}": (FORMAT_1_BACKBONE | recorded)[name] for name in names}
    if takes(tunings.get(model.tuning), "length"):
        return defaults | {"model.prefix_length": model.prefix_length}
    if "model.tuning" not in given and given.get("method", "arpo") in ("arpo", "spot"):
        return defaults | {"model.tuning": model.tuning, "model.options": model.options}
    return defaults
