"""Parses YAML, for config files and for the values of KEY=VALUE arguments."""

from typing import Any

import yaml

from arpo.errors import ConfigError

MOST_BYTES = 2**18
_MOST_DEPTH = 32


def parse_yaml(text: str | bytes, origin: object) -> Any:
    """Returns the parsed document. `origin` names its source in error messages."""
    if len(text) > MOST_BYTES:
        raise ConfigError(f"{origin} is over {MOST_BYTES >> 10} KiB, so it is no config.")
    try:
        _check_structure(text)
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise ConfigError(f"{origin} is not valid YAML: {cause}") from None


def _check_structure(text: str | bytes) -> None:
    """Refuses aliases and deep nesting, by which a small file can fill the memory."""
    depth = 0
    for event in yaml.parse(text):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if isinstance(event, yaml.AliasEvent) or depth > _MOST_DEPTH:
            raise ValueError(f"aliases (*name) and nesting over {_MOST_DEPTH} are refused")
