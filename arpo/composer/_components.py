"""Components that a config names, or that its caller has built."""

from collections.abc import Mapping
from typing import Any, TypeVar

from arpo.errors import ConfigError, InputError
from arpo.estimators import independence_penalties
from arpo.gate import policies
from arpo.perturb import operators
from arpo.registry import Registry
from arpo.runs import MANIFEST, RunFolder
from arpo.search import acquisitions

T = TypeVar("T")
_REGISTRIES: dict[str, Registry[Any]] = {
    "gate": policies,
    "loss": independence_penalties,
    "search": acquisitions,
    "strategy": operators,
}


def built(
    section: str,
    registry: Registry[T],
    name: str,
    options: Mapping[str, Any],
    objects: Mapping[str, Any] | None = None,
) -> T:
    """The object that the caller built for this section of the config, or the one that it names."""
    if (own := (objects or {}).get(f"{section}.name")) is not None:
        return own
    try:
        return registry.create(name, **options)
    except (InputError, TypeError) as error:
        raise ConfigError(f"{section}{'.options' * (objects is not None)}: {error}") from error


def rebuild_recorded(out: str | None) -> dict[str, Any]:
    """The registered objects that the run in that folder was given, by their keys."""
    folder, objects = RunFolder(out or ""), {}
    recorded = folder.manifest().get("settings", {}) if out and folder.has(MANIFEST) else {}
    for key, own in recorded.items():
        if "." in key and (registry := _REGISTRIES.get(key.partition(".")[0])):
            names = (
                n
                for n in registry.names()
                if getattr(registry.get(n), "__name__", 0) == own["class"]
            )
            options = own["options"] or {}
            if (name := next(names, None)) and not any(
                isinstance(v, dict) for v in options.values()
            ):
                objects[key] = registry.create(name, **options)
    return objects
