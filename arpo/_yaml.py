"""Config files, and the values of KEY=VALUE arguments."""

from typing import Any

import yaml

from arpo.errors import ConfigError

MOST_BYTES = 2**18
_MOST_DEPTH = 32


def parse_yaml(text: str | bytes, origin: object) -> Any:
    """Refuses aliases and deep nesting, by which a small file can fill the memory."""
    if len(text) > MOST_BYTES:
        raise ConfigError(f"{origin} is over {MOST_BYTES >> 10} KiB, so it is no config.")
    try:
        depth = 0
        for event in yaml.parse(text):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if isinstance(event, yaml.AliasEvent) or depth > _MOST_DEPTH:
                raise ValueError(f"aliases (*name) and nesting over {_MOST_DEPTH} are refused")
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None
