"""Config files."""

import dataclasses
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from arpo.errors import ConfigError

Settings = Mapping[str, Any]
MOST_BYTES = 2**18
MOST_DEPTH = 32


class _Loader(yaml.SafeLoader):
    """Reads 1e-3 as a number, which YAML 1.1 does not, and refuses what can explode."""

    _depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("aliases (*name) are not supported")
        if self._depth == MOST_DEPTH:
            raise yaml.YAMLError(f"it is nested over {MOST_DEPTH} deep")
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def parse_yaml(text: str | bytes, origin: object) -> Any:
    if len(text) > MOST_BYTES:
        raise ConfigError(f"{origin} is over {MOST_BYTES >> 10} KiB, so it is no config.")
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None


def read_settings(path: str | os.PathLike[str]) -> Settings:
    try:
        with Path(path).open("rb") as file:
            settings = parse_yaml(file.read(MOST_BYTES + 1), path) or {}
    except OSError as error:
        raise ConfigError(f"Cannot read the config {path}: {error.strerror}.") from None
    if not isinstance(settings, dict):
        raise ConfigError(f"{path} must hold keys and values, such as `seed: 1`.")
    return settings


def to_yaml(config: Any) -> str:
    resolvers = {"yaml_implicit_resolvers": _Loader.yaml_implicit_resolvers}
    dumper = type("Dumper", (yaml.SafeDumper,), resolvers)
    return yaml.dump(dataclasses.asdict(config), Dumper=dumper, sort_keys=False, allow_unicode=True)
