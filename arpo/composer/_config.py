"""From what the user wrote to a checked config.

Values are taken literally: OmegaConf checks their types, but never interpolates them.
"""

import dataclasses
import difflib
import math
import operator
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from arpo.composer._yaml import Settings, parse_yaml
from arpo.errors import ConfigError, unknown

C = TypeVar("C")


class Schema(Generic[C]):
    """The keys of a dataclass made with `key`, and the presets that its `method` chooses from."""

    def __init__(
        self, root: type[C], presets: Mapping[str, Settings], values_before: Settings | None = None
    ) -> None:
        """`values_before` are those under which a stored config that lacks a key was run."""
        self.values_before = values_before or {}
        self.root, self.presets, self.keys = root, presets, dict(_walk(root))
        self._sections = {name.partition(".")[0] for name in self.keys if "." in name}
        self._open = tuple(f"{name}." for name, f in self.keys.items() if _is_a(f, "dict"))

    def parse_overrides(self, items: Iterable[str]) -> Settings:
        """KEY=VALUE strings. The value of a key that holds text is not parsed."""
        settings = {}
        for item in items:
            name, equals, value = item.partition("=")
            if not equals:
                raise ConfigError(f"Expected KEY=VALUE, such as train.steps=100, but got {item!r}.")
            kind = self._type(name)
            as_text = (
                kind is str
                or (kind == str | None and value != "null")
                or (kind == list[str] and value[:1] != "[")
            )
            settings[name] = value if as_text else parse_yaml(value, f"The value of {name}")
        return settings

    def flatten(self, settings: Settings, prefix: str = "") -> dict[str, Any]:
        """Dotted keys, each checked against the schema."""
        flat: dict[str, Any] = {}
        for part, value in settings.items():
            name = f"{prefix}{part}"
            nests = name in self._sections or f"{name}.".startswith(self._open)
            if nests and isinstance(value, Mapping) and not self._holds_rows(name):
                flat |= self.flatten(value, f"{name}.")
            elif name in self._sections or f"{name}." in self._open:
                if value is not None:
                    inside = [key for key in self.keys if key.startswith(f"{name}.")]
                    choices = ", ".join(inside or [f"{name}.NAME"])
                    raise ConfigError(
                        f"{name} holds other keys, not a value. Set one of: {choices}."
                    )
            elif name in self.keys or nests:
                flat[self._in_full(name, value)] = value
            else:
                raise ConfigError(self._unknown_key(name))
        return flat

    def resolve(self, *layers: Settings, preset: bool = True) -> tuple[C, dict[str, Any]]:
        """Merges the defaults, the method's preset and the layers, in that order.

        Returns the config, and any built objects by their keys. The config holds a name for each.
        """
        given: dict[str, Any] = {}
        for layer in layers:
            given |= self.flatten(layer)
        merged, objects = OmegaConf.structured(self.root), dict[str, Any]()
        usual = self._preset(given)
        for name, value in ((usual if preset else {}) | given).items():
            value = self._stored(name, value, objects)
            if name in self.keys and _is_a(self.keys[name], "list") and value is not None:
                value = (
                    value if isinstance(value, Sequence) and not isinstance(value, str) else [value]
                )
            try:
                OmegaConf.update(merged, name, _literal(value), merge=False)
            except (OmegaConfBaseException, ValueError, TypeError) as error:
                raise ConfigError(
                    f"{name} cannot be {value!r}: {str(error).splitlines()[0]}"
                ) from None
        try:
            config = cast(C, OmegaConf.to_object(merged))
        except OmegaConfBaseException as error:
            raise ConfigError(f"{error.full_key} has no value.") from None
        self._check(config)
        return config, objects

    def _preset(self, given: Settings) -> dict[str, Any]:
        method = given.get("method", self.keys["method"].default)
        if not isinstance(method, str) or method not in self.presets:
            raise ConfigError(unknown("method", method, self.presets))
        preset = self.flatten(self.presets[method])
        # A preset's options are for its own gate.
        return {
            k: v for k, v in preset.items() if not ("gate.name" in given and "gate.options." in k)
        }

    def _stored(self, name: str, value: Any, objects: dict[str, Any]) -> Any:
        """What the config holds for a value. A built object goes into `objects`."""
        if name in self.keys and self.keys[name].metadata["built"] and not is_plain(value):
            objects[name] = value
            return placeholder(value)
        return value

    def _in_full(self, name: str, value: Any) -> str:
        """The key that a shorthand stands for."""
        return name

    def _holds_rows(self, name: str) -> bool:
        """Whether a mapping under this key is data, and not more keys."""
        return False

    def _type(self, name: str) -> object:
        parent = self.keys.get(".".join(name.split(".")[:2]))
        if parent and parent.type == dict[str, str] and name not in self.keys:
            return str
        return self.keys[name].type if name in self.keys else None

    def _check(self, config: C) -> None:
        for name, field in self.keys.items():
            within, value = field.metadata["within"], operator.attrgetter(name)(config)
            if value is None:
                continue
            if within and isinstance(within[0], str):
                if value not in within:
                    raise ConfigError(unknown(f"value of {name}", value, within))
            elif within and not (within[0] <= value <= within[1] and math.isfinite(value)):
                low, high = within
                allowed = f"from {low} to {high}" if math.isfinite(high) else f"{low} or more"
                raise ConfigError(f"{name} must be {allowed}, got {value}.")

    def _unknown_key(self, name: str) -> str:
        misplaced = [key for key in self.keys if key.rpartition(".")[2] == name.rpartition(".")[2]]
        options, cutoff = (misplaced, 0.0) if misplaced else ([*self.keys, *self._sections], 0.6)
        nearest = difflib.get_close_matches(name, options, n=1, cutoff=cutoff)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else "`arpo list` shows every key."
        return f"Unknown config key {name!r}. {hint}"


def is_plain(value: Any) -> bool:
    return value is None or isinstance(value, str | int | float | list | tuple | os.PathLike)


def placeholder(built: Any) -> str:
    return f"<{getattr(built, '__name__', type(built).__name__)}>"


def _walk(section: Any, prefix: str = "") -> Iterator[tuple[str, dataclasses.Field[Any]]]:
    for field in dataclasses.fields(section):
        if dataclasses.is_dataclass(field.type):
            yield from _walk(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field


def _is_a(field: dataclasses.Field[Any], container: str) -> bool:
    return str(field.type).startswith(container)


def _literal(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_literal(item) for item in value]
    if isinstance(value, str | os.PathLike):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", os.fspath(value))
    return value
