"""A sweep, as more methods: each with one key set to one value."""

import json
import os
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from arpo.composer._config import FREE_KEYS
from arpo.composer._fit_schema import FIT
from arpo.composer._schema import Config
from arpo.errors import ConfigError, ConfigWarning, notify

_REFUSED = {
    "seed": "--seeds gives each method several",
    "method": "repeat --method",
    **dict.fromkeys(FREE_KEYS, "it does not change the result"),
}


def checked_sweep(sweep: Mapping[str, Iterable[Any]], *, tunes_rate: bool) -> dict[str, list[str]]:
    """Each value as the command line spells it."""
    if not isinstance(sweep, Mapping):
        raise ConfigError(f"sweep maps keys to values, as in {{'data.shots': [4, 16]}}: {sweep!r}.")
    refused = _REFUSED | ({"train.lr": "--lr-factor tunes it already"} if tunes_rate else {})
    checked = {}
    for name, values in sweep.items():
        listed = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
        texts = list(dict.fromkeys(_spelt(name, own) for own in values)) if listed else []
        if not texts:
            raise ConfigError(f"The sweep of {name} needs a list of values, got {values!r}.")
        for key in name.split("+"):
            if reason := refused.get(key, key.startswith("tasks.") and "a comparison has one task"):
                raise ConfigError(f"{key} cannot be swept: {reason}.")
            FIT.flatten(FIT.parse_overrides([f"{key}={texts[0]}"]))  # before torch is imported
        checked[name] = texts
    return checked


def variants(
    sweep: Mapping[str, Sequence[str]], methods: Sequence[str], configured: Callable[[str], Config]
) -> dict[str, dict[str, dict[str, str]]]:
    """By key, method and value. A value that changes nothing gives the method itself."""

    def variant(method: str, name: str, value: str) -> str:
        keys = name.split("+")
        changed = f"{method} {shlex.join(f'{key}={value}' for key in keys)}"
        old, new = configured(method), configured(changed)
        if old.model.tuning != new.model.tuning and "model.tuning" not in keys:
            notify(
                f"Setting {name} also turns the tuning of {method!r} from {old.model.tuning} into "
                f"{new.model.tuning}. To compare like with like, set model.tuning.",
                ConfigWarning,
            )
        return method if old == new else changed

    return {
        name: {method: {own: variant(method, name, own) for own in values} for method in methods}
        for name, values in sweep.items()
    }


def _spelt(name: str, value: Any) -> str:
    def plain(own: Any) -> Any:
        if isinstance(own, os.PathLike):
            return os.fspath(own)
        if hasattr(own, "tolist"):  # NumPy's numbers, and torch's
            return own.tolist()
        raise ConfigError(f"The sweep of {name} takes plain values, and not the object {own!r}.")

    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    return value if isinstance(value, str) else json.dumps(value, default=plain)
