"""The keys of `arpo fit` that take more than a plain value: operators, rows and tasks."""

import dataclasses
import os
import re
from typing import Any

from arpo.composer._config import FILE_KEYS, Schema, Settings, is_plain, placeholder
from arpo.composer._presets import METHODS
from arpo.composer._schema import Config
from arpo.data import InMemory, as_names, as_sources
from arpo.errors import ConfigError
from arpo.runs import CONFIG, CONFIG_VALUES_BEFORE, MANIFEST, RunFolder, current_manifest

_OPERATOR = re.compile(r"strategy\.operators\.[^.]+")
_IN_A_TASK = re.compile(r"^tasks\.[^.]+\.")
_PROMPT_TUNINGS = ("split_prefix", "prompt", "deep_prompt", "dept")
_PREFIX_KEYS = (
    "model.prefix_length",
    "model.invariant_share",
    "model.options.invariant_share",
    "search.losses",
)


class _FitSchema(Schema[Config]):
    def flatten(self, settings: Settings, prefix: str = "") -> dict[str, Any]:
        named = {
            part: as_names(value) if _is_list_of_names(f"{prefix}{part}", value) else value
            for part, value in settings.items()
        }
        return super().flatten(named, prefix)

    def _preset(self, given: Settings) -> dict[str, Any]:
        preset = super()._preset(given)
        asks_for_prefix = any(given.get(name) for name in _PREFIX_KEYS)
        tuning = "split_prefix" if asks_for_prefix else self.default("model.tuning")
        preset = {"model.tuning": tuning} | preset
        asks_for_attack = any(name.startswith(("strategy.", "gate.")) for name in given)
        is_top_lora = (preset | dict(given))["model.tuning"] == "top_lora"
        if is_top_lora and not (asks_for_attack or given.get("search.trials")):
            # There it doubles the tuning's time, for a gain within the noise.
            preset.setdefault("strategy.operators.fgsm.strength", 0.0)
        return preset

    def _stored(self, name: str, value: Any, objects: dict[str, Any]) -> Any:
        if _OPERATOR.fullmatch(name) and not is_plain(value):
            objects[name] = value
            return {"strength": getattr(value, "strength", None), "object": placeholder(value)}
        if self._holds_rows(name) and value is not None:
            sources = as_sources(value, name.rpartition(".")[2])
            if any(isinstance(source, InMemory) for source in sources):
                objects[name] = sources
            return [f"<{item.name}>" if isinstance(item, InMemory) else item for item in sources]
        if "task.label_words." in name and isinstance(value, bool):
            raise ConfigError(f"{name}: put the word in quotes, or YAML reads it as {value}.")
        return super()._stored(name, value, objects)

    def _in_full(self, name: str, value: Any) -> str:
        return f"{name}.strength" if _OPERATOR.fullmatch(name) and is_plain(value) else name

    def _holds_rows(self, name: str) -> bool:
        return _IN_A_TASK.sub("", name) in FILE_KEYS

    def _type(self, name: str) -> object:
        return super()._type(_IN_A_TASK.sub("", name))

    def _check(self, config: Config) -> None:
        super()._check(config)
        if config.strategy.reach is not None and not config.strategy.reach > 0:
            raise ConfigError(f"strategy.reach must be above 0, got {config.strategy.reach}.")
        if config.search.budget and config.search.trials:
            raise ConfigError("search.budget and search.trials are two searches. Set one of them.")
        if config.loss.quantiles is not None and len(config.loss.quantiles) != 2:
            raise ConfigError(f"loss.quantiles takes two numbers, got {config.loss.quantiles}.")


def _is_list_of_names(key: str, value: object) -> bool:
    return key.endswith("data.label_names") and isinstance(value, list | tuple)


FIT = _FitSchema(Config, METHODS, CONFIG_VALUES_BEFORE)


def task_configs(config: Config) -> dict[str, Config]:
    """Returns the config as each task sees it. One in `tasks` inherits all but the files."""
    configs = {"main": config} if config.data.source or not config.tasks else {}
    shared = dataclasses.asdict(dataclasses.replace(config, tasks={}))
    shared["data"]["label_names"] = {}  # they are for the main task's labels
    for name, settings in config.tasks.items():
        has_known_keys = isinstance(settings, dict) and set(settings) <= {"data", "task"}
        if name in configs or not has_known_keys:
            raise ConfigError(
                f"tasks.{name} needs a name of its own, and takes only data.* and task.* keys, as "
                f"in tasks.{name}.data.source=FILE."
            )
        no_files: dict[str, Any] = {key: [] for key in (*FILE_KEYS, "data.hold_out")}
        configs[name], _ = FIT.resolve(shared, no_files, settings)
    return configs


def resolve_run(
    *layers: Settings, fallback: Settings | None = None
) -> tuple[Config, dict[str, Any]]:
    """As `FIT.resolve`. In a folder that holds a run, a key that is not given keeps its value.

    `fallback` is for keys that neither the layers nor such a folder settle.
    """
    given = FIT.flatten_layers(layers)
    stored = _config_in(given.get("out"))
    if stored is None:
        return FIT.resolve(_from_transfer(given), fallback or {}, given)
    kept = FIT.kept_on_resuming(stored)
    for name, options in FIT.options_of.items():
        if isinstance(given.get(name), str) and given[name] != kept[name]:
            kept = {key: value for key, value in kept.items() if not key.startswith(f"{options}.")}
    return FIT.resolve(kept, given, preset=False)


def _config_in(path: object) -> Config | None:
    if not (path and isinstance(path, str | os.PathLike)):
        return None
    folder = RunFolder(path)
    is_run = folder.has(MANIFEST) and folder.has(CONFIG) and folder.manifest().get("kind") == "fit"
    return FIT.stored(folder) if is_run else None


def _from_transfer(given: Settings) -> dict[str, Any]:
    """Returns the defaults that `transfer.run` implies, if it is set.

    That run's weights mean something only on its backbone, and in its tuning.
    """
    run = given.get("transfer.run")
    if not (isinstance(run, str | os.PathLike) and RunFolder(run).has(MANIFEST)):
        return {}
    earlier = current_manifest(RunFolder(run))
    if "tuning" not in earlier:
        return {}
    defaults: dict[str, Any] = {}
    if given.get("model.name") is None:
        for name in ("name", "revision", "pooling", "input_prefix"):
            defaults[f"model.{name}"] = earlier["backbone"][name]
        defaults["model.pooling"] = defaults["model.pooling"].removeprefix("causal_")
    options = {key: value for key, value in earlier["tuning_options"].items() if key != "seed"}
    if "length" in options or earlier["tuning"] in _PROMPT_TUNINGS:
        defaults["model.prefix_length"] = options.get("length", earlier["prefix_length"])
    elif "model.tuning" not in given and given.get("method", "arpo") in ("arpo", "spot"):
        defaults["model.tuning"] = earlier["tuning"]
        defaults["model.options"] = options
    return defaults
