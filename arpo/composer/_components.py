"""Components that a config names, or that its caller has built."""

from collections.abc import Mapping
from typing import Any, TypeVar

from arpo.composer._schema import Config, SearchConfig
from arpo.errors import ConfigError, ConfigWarning, InputError, MissingDependencyError, notify
from arpo.estimators import independence_penalties
from arpo.gate import policies
from arpo.perturb import Operator, operators
from arpo.registry import Registry
from arpo.runs import MANIFEST, RunFolder
from arpo.search import Acquisition, acquisitions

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
    """Returns the object that the caller built for this section, or builds the one it names."""
    if objects is not None and objects.get(f"{section}.name") is not None:
        return objects[f"{section}.name"]
    try:
        return registry.create(name, **options)
    except (InputError, TypeError) as error:
        key = section if objects is None else f"{section}.options"
        raise ConfigError(f"{key}: {error}") from error


def build_acquisition(search: SearchConfig, objects: Mapping[str, Any]) -> str | Acquisition:
    """Returns the caller's object, one built with the options, or else the name."""
    options = search.acquisition_options
    if "search.acquisition" in objects:
        if options:
            raise ConfigError("search.acquisition_options cannot change an object that is built.")
        return objects["search.acquisition"]
    acquisition = built("search.acquisition", acquisitions, search.acquisition, options)
    return acquisition if options else search.acquisition


def build_operators(config: Config, objects: Mapping[str, Any]) -> dict[str, Operator]:
    """Builds those of the search and of the strategy, less any whose extra is not installed."""
    options = config.strategy.operators
    names = list(config.search.operators) if config.search.trials else []
    names += [name for name in options if options[name].get("strength") != 0]
    usable = {}
    left_out: dict[str, list[str]] = {}  # by the reason
    for name in dict.fromkeys(names):
        key = f"strategy.operators.{name}"
        try:
            usable[name] = objects.get(key) or built(key, operators, name, options.get(name, {}))
        except MissingDependencyError as error:
            left_out.setdefault(str(error), []).append(name)
    for reason, missing in left_out.items():
        notify(f"Left out the operator(s) {', '.join(missing)}. {reason}", ConfigWarning)
    return usable


def rebuild_recorded(out: str | None) -> dict[str, Any]:
    """Builds again the registered objects that the run in that folder was given, by their keys."""
    if not (out and RunFolder(out).has(MANIFEST)):
        return {}
    objects = {}
    for key, described in RunFolder(out).manifest().get("settings", {}).items():
        section, dot, _ = key.partition(".")
        if not (dot and section in _REGISTRIES):
            continue
        registry = _REGISTRIES[section]
        name = _name_of_class(registry, described["class"])
        options = described["options"] or {}
        holds_objects = any(isinstance(value, dict) for value in options.values())
        if name and not holds_objects:
            objects[key] = registry.create(name, **options)
    return objects


def _name_of_class(registry: Registry[Any], class_name: str) -> str | None:
    for name in registry.names():
        if getattr(registry.get(name), "__name__", None) == class_name:
            return name
    return None
