"""The keys of `arpo fit` that take more than a plain value: operators, rows and tasks."""

import dataclasses
import re
from typing import Any

from arpo.composer._config import Schema, is_plain, placeholder
from arpo.composer._presets import FORMAT_1, METHODS, TUNING_RATES
from arpo.composer._schema import Config
from arpo.composer._yaml import Settings
from arpo.data._records import InMemory, as_sources
from arpo.errors import ConfigError

MAIN_TASK = "main"
_OPERATOR = re.compile(r"strategy\.operators\.[^.]+")
_IN_A_TASK = re.compile(r"^tasks\.[^.]+\.")
_ROWS = ("data.source", "data.target", "data.unlabelled")
_PREFIX_KEYS = (
    "model.prefix_length",
    "model.invariant_share",
    "model.options.invariant_share",
    "search.losses",
)


class _FitSchema(Schema[Config]):
    def _preset(self, given: Settings) -> dict[str, Any]:
        prefixed = any(given.get(name) for name in _PREFIX_KEYS)
        usual = "split_prefix" if prefixed else self.keys["model.tuning"].default
        preset = {"model.tuning": usual} | super()._preset(given)
        tuning = given.get("model.tuning", preset["model.tuning"])
        return TUNING_RATES.get(tuning if isinstance(tuning, str) else "", {}) | preset

    def _stored(self, name: str, value: Any, objects: dict[str, Any]) -> Any:
        if _OPERATOR.fullmatch(name) and not is_plain(value):
            objects[name] = value
            return {"strength": getattr(value, "strength", None), "object": placeholder(value)}
        if self._holds_rows(name) and value is not None:
            sources = as_sources(value, name.rpartition(".")[2])
            if any(isinstance(source, InMemory) for source in sources):
                objects[name] = sources
            return [f"<{s.name}>" if isinstance(s, InMemory) else s for s in sources]
        if "task.label_words." in name and isinstance(value, bool):
            raise ConfigError(f"{name}: put the word in quotes, or YAML reads it as {value}.")
        return super()._stored(name, value, objects)

    def _in_full(self, name: str, value: Any) -> str:
        return f"{name}.strength" if _OPERATOR.fullmatch(name) and is_plain(value) else name

    def _holds_rows(self, name: str) -> bool:
        return _IN_A_TASK.sub("", name) in _ROWS

    def _type(self, name: str) -> object:
        return super()._type(_IN_A_TASK.sub("", name))

    def _check(self, config: Config) -> None:
        super()._check(config)
        if len(config.data.text) > 2:
            raise ConfigError(f"data.text takes one column or two, got {config.data.text}.")
        if config.strategy.reach is not None and not config.strategy.reach > 0:
            raise ConfigError(f"strategy.reach must be above 0, got {config.strategy.reach}.")
        if config.loss.quantiles is not None and len(config.loss.quantiles) != 2:
            raise ConfigError(f"loss.quantiles takes two numbers, got {config.loss.quantiles}.")


FIT = _FitSchema(Config, METHODS, FORMAT_1)


def task_configs(config: Config) -> dict[str, Config]:
    """The config as each task sees it. One in `tasks` inherits all but the files."""
    configs = {MAIN_TASK: config} if config.data.source or not config.tasks else {}
    shared = dataclasses.asdict(dataclasses.replace(config, tasks={}))
    for name, settings in config.tasks.items():
        if name in configs or not (
            isinstance(settings, dict) and set(settings) <= {"data", "task"}
        ):
            raise ConfigError(
                f"tasks.{name} needs a name of its own, and takes only data.* and task.* keys, as "
                f"in tasks.{name}.data.source=FILE."
            )
        configs[name] = FIT.resolve(
            shared, {key: [] for key in (*_ROWS, "data.hold_out")}, settings
        )[0]
    return configs
