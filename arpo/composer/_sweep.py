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
    """Checks the keys, and returns each one's values as the command line spells them."""
    if not isinstance(sweep, Mapping):
        raise ConfigError(f"sweep maps keys to values, as in {{'data.shots': [4, 16]}}: {sweep!r}.")
    refused = dict(_REFUSED)
    if tunes_rate:
        refused["train.lr"] = "--lr-factor tunes it already"
    checked = {}
    for name, values in sweep.items():
        is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
        texts = list(dict.fromkeys(_spelt(name, value) for value in values)) if is_list else []
        if not texts:
            raise ConfigError(f"The sweep of {name} needs a list of values, got {values!r}.")
        for key in name.split("+"):
            if key in refused:
                raise ConfigError(f"{key} cannot be swept: {refused[key]}.")
            if key.startswith("tasks."):
                raise ConfigError(f"{key} cannot be swept: a comparison has one task.")
            FIT.flatten(FIT.parse_overrides([f"{key}={texts[0]}"]))  # names a mistyped key at once
        checked[name] = texts
    return checked


def variants(
    sweep: Mapping[str, Sequence[str]], methods: Sequence[str], configured: Callable[[str], Config]
) -> dict[str, dict[str, dict[str, str]]]:
    """Returns, by key, method and value, the method with that key set.

    A value that changes nothing gives the method itself.
    """

    def variant(method: str, name: str, value: str) -> str:
        keys = name.split("+")
        changed = f"{method} {shlex.join(f'{key}={value}' for key in keys)}"
        old = configured(method)
        new = configured(changed)
        if old.model.tuning != new.model.tuning and "model.tuning" not in keys:
            notify(
                f"Setting {name} also turns the tuning of {method!r} from {old.model.tuning} into "
                f"{new.model.tuning}. To compare like with like, set model.tuning.",
                ConfigWarning,
            )
        return method if old == new else changed

    by_key: dict[str, dict[str, dict[str, str]]] = {}
    for name, values in sweep.items():
        by_key[name] = {}
        for method in methods:
            by_key[name][method] = {value: variant(method, name, value) for value in values}
    return by_key


def _spelt(name: str, value: Any) -> str:
    def plain(item: Any) -> Any:
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        if hasattr(item, "tolist"):  # NumPy's numbers, and torch's
            return item.tolist()
        raise ConfigError(f"The sweep of {name} takes plain values, and not the object {item!r}.")

    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    return json.dumps(value, default=plain)
