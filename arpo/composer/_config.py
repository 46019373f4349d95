"""From what the user wrote to a checked config.

Values are taken literally: OmegaConf checks their types, but never interpolates them.
"""

import contextlib
import dataclasses
import difflib
import math
import operator
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from arpo._component import describe
from arpo._yaml import MOST_BYTES, parse_yaml
from arpo.composer._defaults import Default
from arpo.errors import ConfigError, RunError, unknown
from arpo.runs import CONFIG, MANIFEST, RunFolder, keys_once_guessed

C = TypeVar("C")
Settings = Mapping[str, Any]
# These leave the result as it is, and belong to whoever runs the command.
FREE_KEYS = (
    "out",
    "device",
    "search.workers",
    "train.trackers",
    "train.save_every",
    "task.run_code",
)
FILE_KEYS = ("data.source", "data.target", "data.unlabelled")
_EXPONENT = re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+")


class Schema(Generic[C]):
    """The keys of a dataclass made with `key`, and the presets that its `method` chooses from."""

    def __init__(
        self, root: type[C], presets: Mapping[str, Settings], values_before: Settings | None = None
    ) -> None:
        """`values_before` are those under which a stored config that lacks a key was run."""
        self.values_before = values_before or {}
        self.root = root
        self.presets = presets
        self.keys = dict(_walk(root))
        self._sections = {name.partition(".")[0] for name in self.keys if "." in name}
        # The prefixes under which the user may choose the names, such as "model.options.".
        self._open = tuple(f"{name}." for name, field in self.keys.items() if _is_a(field, "dict"))
        # For each key that names a component, the key that holds the component's options.
        self.options_of: dict[str, str] = {
            name: field.metadata["options"]
            for name, field in self.keys.items()
            if field.metadata["options"]
        }

    def default(self, name: str) -> Any:
        """Returns a key's default, before any preset."""
        field = self.keys[name]
        if field.default_factory is dataclasses.MISSING:
            return field.default
        return field.default_factory()

    def parse_overrides(self, items: Iterable[str]) -> Settings:
        """Parses KEY=VALUE strings. The value of a key that holds text is not parsed."""
        settings = {}
        for item in items:
            name, equals, value = item.partition("=")
            if not equals:
                raise ConfigError(f"Expected KEY=VALUE, such as train.steps=100, but got {item!r}.")
            kind = self._type(self._component_key(name))
            as_text = (
                kind is str
                or (kind == str | None and value != "null")
                or (kind == list[str] and value[:1] != "[")
            )
            if name in self.options_of and value.startswith("{"):
                as_text = False
            settings[name] = value if as_text else parse_yaml(value, f"The value of {name}")
        return settings

    def flatten(self, settings: Settings, prefix: str = "") -> dict[str, Any]:
        """Returns dotted keys, each checked against the schema."""
        flat: dict[str, Any] = {}
        for part, value in settings.items():
            name = self._component_key(f"{prefix}{part}")
            nests = name in self._sections or f"{name}.".startswith(self._open)
            takes_keys = name in self.options_of or (nests and not self._holds_rows(name))
            if takes_keys and isinstance(value, Mapping):
                flat |= self.flatten(value, f"{name}.")
            elif name in self._sections or f"{name}." in self._open:
                if value is not None:
                    inside = [key for key in self.keys if key.startswith(f"{name}.")]
                    choices = ", ".join(inside or [f"{name}.NAME"])
                    raise ConfigError(
                        f"{name} holds other keys, not a value. Set one of: {choices}."
                    )
            elif name in self.keys or nests:
                setting = value if self._holds_rows(name) else _without_numpy(value)
                flat[self._in_full(name, setting)] = setting
            else:
                raise ConfigError(self._unknown_key(name))
        return flat

    def flatten_layers(self, layers: Iterable[Settings]) -> dict[str, Any]:
        """Returns the dotted keys of all the layers. A later layer overrides an earlier one."""
        return {name: value for layer in layers for name, value in self.flatten(layer).items()}

    def resolve(self, *layers: Settings, preset: bool = True) -> tuple[C, dict[str, Any]]:
        """Merges the defaults, the method's preset and the layers, in that order.

        Returns the config, and any built objects by their keys. The config holds a name for each.
        """
        given = self.flatten_layers(layers)
        preset_values = self._preset(given)  # which also checks the method's name
        if preset:
            given = preset_values | given
        merged = OmegaConf.structured(self.root)
        objects: dict[str, Any] = {}
        for name, value in given.items():
            if isinstance(value, Default):
                value = value.value()
            value = self._stored(name, value, objects)
            takes_list = name in self.keys and _is_a(self.keys[name], "list")
            is_list = isinstance(value, Sequence) and not isinstance(value, str)
            if takes_list and not is_list and value is not None:
                value = [value]
            try:
                self._set(merged, name, _literal(value))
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

    def folder(self, config: Any) -> RunFolder:
        if not config.out:
            raise ConfigError("The run needs a folder. Pass --out DIR, or set out.")
        return RunFolder(config.out)

    def stored(self, folder: RunFolder) -> C:
        try:
            return self.resolve(self.values_before, folder.stored_config(), preset=False)[0]
        except ConfigError as error:
            raise RunError(f"{folder.path / CONFIG} is damaged: {error}") from None

    def kept_on_resuming(self, stored: Any) -> dict[str, Any]:
        """Returns the keys of a stored config that hold unless they are given again."""
        flat = self.flatten(dataclasses.asdict(stored))
        return {key: value for key, value in flat.items() if key not in FREE_KEYS}

    @contextlib.contextmanager
    def claim(
        self, config: C, kind: str, objects: Settings, data: list[str]
    ) -> Iterator[RunFolder]:
        """In the first process, locks the run's folder, if it is unused or holds this run."""
        from arpo.optim import ProcessGroup

        folder = self.folder(config)
        built = {
            key: describe(item) for key, item in objects.items() if not key.endswith(FILE_KEYS)
        }
        claimed = folder.claimed(kind, {"made_by": "config"} | built, data)
        with contextlib.nullcontext() if ProcessGroup().rank else claimed:
            if folder.is_claimed and folder.has(CONFIG):
                stored = self.compared(self.stored(folder))
                now = self.compared(config)
                for key in keys_once_guessed(folder):
                    if stored[key] is None:
                        stored[key] = now[key]
                folder.require_same(stored, now)
            yield folder

    def begin(self, folder: RunFolder, config: Any, facts: Settings) -> None:
        """Writes the manifest and the config, unless the folder has them."""
        if not folder.has(MANIFEST):
            folder.update_manifest(facts)
        if not folder.has(CONFIG):
            text = yaml.safe_dump(dataclasses.asdict(config), sort_keys=False, allow_unicode=True)
            folder.write(CONFIG, text.encode())

    def _component_key(self, name: str) -> str:
        """Returns the key that one under a component's name stands for, or else the key itself.

        So `search.acquisition.name` is `search.acquisition`, and `search.acquisition.samples` is
        `search.acquisition_options.samples`.
        """
        for component, options in self.options_of.items():
            if name == f"{component}.name":
                return component
            if name.startswith(f"{component}."):
                return options + name.removeprefix(component)
        return name

    def _set(self, merged: Any, name: str, value: Any) -> None:
        *parent, label = name.split(".", 2)
        owner = ".".join(parent)
        if name not in self.keys and len(parent) == 2 and self._maps_labels(owner):
            # A label, such as 4.5, may hold a dot, and YAML may have read it as a number.
            if self._maps_text(owner) and isinstance(value, int | float):
                value = str(value)
            elif type(value) is int:  # OmegaConf is ending its own conversion, and warns of that
                value = float(value)
            merged[parent[0]][parent[1]][label] = value
        else:
            OmegaConf.update(merged, name, value, merge=False)

    def _maps_labels(self, name: str) -> bool:
        return name in self.keys and self.keys[name].type in (dict[str, str], dict[str, float])

    def _maps_text(self, name: str) -> bool:
        return name in self.keys and self.keys[name].type == dict[str, str]

    def compared(self, config: Any) -> dict[str, Any]:
        """Returns the keys that must match for a run to resume."""
        compared = {}
        for key, value in self.flatten(dataclasses.asdict(config)).items():
            if key.endswith(FILE_KEYS):  # files are compared by their contents, so they may move
                compared[key] = f"{len(value) if isinstance(value, list) else 1} file(s)"
            elif key not in FREE_KEYS:
                compared[key] = value
        return compared

    def _preset(self, given: Settings) -> dict[str, Any]:
        method = given.get("method", self.default("method"))
        if not isinstance(method, str) or method not in self.presets:
            raise ConfigError(unknown("method", method, self.presets))
        preset = self.flatten(self.presets[method])
        if "gate.name" in given:  # the preset's options would be for another gate
            preset = {key: value for key, value in preset.items() if "gate.options." not in key}
        return preset

    def _stored(self, name: str, value: Any, objects: dict[str, Any]) -> Any:
        """Returns what the config holds for a value. A built object goes into `objects`."""
        if name in self.keys and self.keys[name].metadata["built"] and not is_plain(value):
            if isinstance(value, Mapping):
                raise ConfigError(f"{name} takes a name or a built object, and has no options.")
            objects[name] = value
            return placeholder(value)
        # YAML 1.1 reads 1e-3 as text, and these keys have no type to say otherwise.
        untyped = self._type(name) is None and "label_words" not in name
        if untyped and isinstance(value, str) and _EXPONENT.fullmatch(value):
            return float(value)
        return value

    def _in_full(self, name: str, value: Any) -> str:
        """Returns the key that a shorthand stands for."""
        return name

    def _holds_rows(self, name: str) -> bool:
        """Whether a mapping under this key is data, and not more keys."""
        return False

    def _type(self, name: str) -> object:
        if name not in self.keys and self._maps_text(".".join(name.split(".")[:2])):
            return str
        return self.keys[name].type if name in self.keys else None

    def _check(self, config: C) -> None:
        for name, field in self.keys.items():
            within = field.metadata["within"]
            value = operator.attrgetter(name)(config)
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
        if misplaced:
            nearest = difflib.get_close_matches(name, misplaced, n=1, cutoff=0.0)
        else:
            nearest = difflib.get_close_matches(name, [*self.keys, *self._sections], n=1)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else "`arpo list` shows every key."
        return f"Unknown config key {name!r}. {hint}"


def read_settings(path: str | os.PathLike[str]) -> Settings:
    try:
        with Path(path).open("rb") as file:
            settings = parse_yaml(file.read(MOST_BYTES + 1), path) or {}
    except OSError as error:
        raise ConfigError(f"Cannot read the config {path}: {error.strerror}.") from None
    if not isinstance(settings, dict):
        raise ConfigError(f"{path} must hold keys and values, such as `seed: 1`.")
    return settings


def as_settings(config: Settings | str | os.PathLike[str]) -> Settings:
    return config if isinstance(config, Mapping) else read_settings(config)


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


def _without_numpy(value: Any) -> Any:
    """A grid of parameters often holds NumPy's numbers, which OmegaConf refuses."""
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return value.tolist()
    if type(value) in (list, tuple):
        return type(value)(map(_without_numpy, value))
    if type(value) is dict:
        return {_without_numpy(key): _without_numpy(item) for key, item in value.items()}
    return value


def _literal(value: Any) -> Any:
    """Escapes each "${", which OmegaConf would interpolate."""
    if isinstance(value, list | tuple):
        return [_literal(item) for item in value]
    if isinstance(value, str | os.PathLike):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", os.fspath(value))
    return value
