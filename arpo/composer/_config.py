"""From what the user wrote to a checked `Config`.

Values are taken literally: OmegaConf checks their types, but never interpolates them.
"""

import dataclasses
import difflib
import math
import operator
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from arpo.composer._presets import METHODS
from arpo.composer._schema import Config
from arpo.errors import ConfigError, unknown

Settings = Mapping[str, Any]


def _walk(section: Any, prefix: str = "") -> Iterator[tuple[str, dataclasses.Field[Any]]]:
    for field in dataclasses.fields(section):
        if dataclasses.is_dataclass(field.type):
            yield from _walk(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field


KEYS = dict(_walk(Config))
_OPEN_KEYS = tuple(f"{name}." for name, field in KEYS.items() if str(field.type).startswith("dict"))
_SECTIONS = {name.partition(".")[0] for name in KEYS if "." in name}
# Python callers may give these as built objects. Each operator may be one too.
_COMPONENT_KEYS = (
    "gate.name",
    "search.acquisition",
    "loss.minimize_with",
    "loss.maximize_with",
    "loss.condition_with",
    "model.tuning",
)


class _Loader(yaml.SafeLoader):
    """Reads 1e-3 as a number, which YAML 1.1 does not, and refuses aliases, which can explode."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("aliases (*name) are not supported")
        return super().compose_node(parent, index)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def parse_yaml(text: str | bytes, origin: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise ConfigError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None


def read_settings(path: str | os.PathLike[str]) -> Settings:
    try:
        settings = parse_yaml(Path(path).read_bytes(), path) or {}
    except OSError as error:
        raise ConfigError(f"Cannot read the config {path}: {error.strerror}.") from None
    if not isinstance(settings, dict):
        raise ConfigError(f"{path} must hold keys and values, such as `seed: 1`.")
    return settings


def parse_overrides(items: Iterable[str]) -> Settings:
    """KEY=VALUE strings. The value of a key that holds text is not parsed."""
    settings = {}
    for item in items:
        name, equals, value = item.partition("=")
        if not equals:
            raise ConfigError(f"Expected KEY=VALUE, such as train.steps=100, but got {item!r}.")
        kind = KEYS[name].type if name in KEYS else None
        as_text = (
            kind is str
            or (kind == str | None and value != "null")
            or (kind == list[str] and value[:1] != "[")
        )
        settings[name] = value if as_text else parse_yaml(value, f"The value of {name}")
    return settings


def flatten(settings: Settings, prefix: str = "") -> dict[str, Any]:
    """Dotted keys, each checked against the schema."""
    flat: dict[str, Any] = {}
    for part, value in settings.items():
        name = f"{prefix}{part}"
        nests = name in _SECTIONS or f"{name}.".startswith(_OPEN_KEYS)
        if nests and isinstance(value, Mapping):
            flat |= flatten(value, f"{name}.")
        elif name in _SECTIONS or f"{name}." in _OPEN_KEYS:
            if value is not None:
                inside = [key for key in KEYS if key.startswith(f"{name}.")] or [f"{name}.NAME"]
                raise ConfigError(
                    f"{name} holds other keys, not a value. Set one of: {', '.join(inside)}."
                )
        elif name in KEYS or nests:
            bare_strength = (
                name.count(".") == 2 and name.startswith("strategy.operators.") and _is_plain(value)
            )
            flat[f"{name}.strength" if bare_strength else name] = value
        else:
            raise ConfigError(_unknown_key(name))
    return flat


def _unknown_key(name: str) -> str:
    misplaced = [key for key in KEYS if key.rpartition(".")[2] == name.rpartition(".")[2]]
    nearest = difflib.get_close_matches(
        name, misplaced or [*KEYS, *_SECTIONS], n=1, cutoff=0 if misplaced else 0.6
    )
    hint = f"Did you mean {nearest[0]!r}?" if nearest else "`arpo list` shows every key."
    return f"Unknown config key {name!r}. {hint}"


def _is_plain(value: Any) -> bool:
    return value is None or isinstance(value, str | int | float | list | tuple)


def resolve(*layers: Settings) -> tuple[Config, dict[str, Any]]:
    """Merges the defaults, the method's preset and the layers, in that order.

    Returns the config, and any built objects by their keys. The config holds their class names.
    """
    given: dict[str, Any] = {}
    for layer in layers:
        given |= flatten(layer)
    method = given.get("method", Config.method)
    if not isinstance(method, str) or method not in METHODS:
        raise ConfigError(unknown("method", method, METHODS))
    preset = flatten(METHODS[method])
    if "gate.name" in given:
        preset = {
            name: value for name, value in preset.items() if not name.startswith("gate.options.")
        }

    merged, objects = OmegaConf.structured(Config), {}
    for name, value in (preset | given).items():
        is_operator = name.startswith("strategy.operators.") and name.count(".") == 2
        if (is_operator or name in _COMPONENT_KEYS) and not _is_plain(value):
            objects[name] = value
            label = f"<{getattr(value, '__name__', type(value).__name__)}>"
            value = (
                {"strength": getattr(value, "strength", None), "object": label}
                if is_operator
                else label
            )
        _set(merged, name, value)
    try:
        config = cast(Config, OmegaConf.to_object(merged))
    except OmegaConfBaseException as error:
        raise ConfigError(f"{error.full_key} has no value.") from None
    _check_ranges(config)
    return config, objects


def _set(merged: DictConfig, name: str, value: Any) -> None:
    if name in KEYS and str(KEYS[name].type).startswith("list") and value is not None:
        value = (
            list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]
        )
    try:
        OmegaConf.update(merged, name, _literal(value), merge=False)
    except (OmegaConfBaseException, ValueError, TypeError) as error:
        raise ConfigError(f"{name} cannot be {value!r}: {str(error).splitlines()[0]}") from None


def _literal(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_literal(item) for item in value]
    if isinstance(value, str | os.PathLike):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", os.fspath(value))
    return value


def _check_ranges(config: Config) -> None:
    for name, field in KEYS.items():
        if field.metadata["within"]:
            (low, high), value = field.metadata["within"], operator.attrgetter(name)(config)
            if not (low <= value <= high and math.isfinite(value)):
                allowed = f"from {low} to {high}" if math.isfinite(high) else f"{low} or more"
                raise ConfigError(f"{name} must be {allowed}, got {value}.")
    if len(config.data.text) > 2:
        raise ConfigError(f"data.text takes one column or two, got {config.data.text}.")
    if config.loss.quantiles is not None and len(config.loss.quantiles) != 2:
        raise ConfigError(f"loss.quantiles takes two numbers, got {config.loss.quantiles}.")


def to_yaml(config: Config) -> str:
    dumper = type(
        "Dumper", (yaml.SafeDumper,), {"yaml_implicit_resolvers": _Loader.yaml_implicit_resolvers}
    )
    return yaml.dump(dataclasses.asdict(config), Dumper=dumper, sort_keys=False, allow_unicode=True)
