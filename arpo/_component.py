"""Components that can say how they were built, so that a run can record and rebuild them."""

import copy
import functools
import inspect
import math
import os
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

C = TypeVar("C", bound="Component")
_PLAIN = (str, int, float, type(None))


class Component:
    """A base class that remembers the arguments of each subclass's constructor."""

    _inputs: ClassVar[tuple[str, ...]] = ()  # arguments that are not settings, and are not kept

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__init__" in vars(cls):
            cls.__init__ = _remembering(cls.__init__)  # type: ignore[method-assign]

    def get_config(self) -> dict[str, Any]:
        """Returns the arguments that build an equal component, in its initial state.

        If an attribute has an argument's name and was changed later, its new value is returned.
        """
        if "_built_with" not in vars(self):
            return _dataclass_fields(self)
        arguments, initial_values = vars(self)["_built_with"]
        config = dict(arguments)
        for name, initial in initial_values.items():
            current = getattr(self, name)
            if current != initial:
                config[name] = current
        return config


def rebuilt(component: C, **changes: Any) -> C:
    """Returns a new component with the same arguments, apart from `changes`."""
    arguments = component.get_config() | changes
    return type(component)(**arguments)


def describe(value: Any) -> Any:
    """Returns `value` in types that JSON can hold.

    An object becomes its class's name and its `get_config()`, if it has that method.
    """
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if inspect.isclass(value) or inspect.isroutine(value):
        return {"class": value.__name__, "options": None}
    options = describe(value.get_config()) if hasattr(value, "get_config") else None
    return {"class": type(value).__name__, "options": options}


def _remembering(init: Callable[..., None]) -> Callable[..., None]:
    """Wraps a constructor, so that it stores what `get_config` needs on the instance."""
    signature = inspect.signature(init)

    @functools.wraps(init)
    def remembering(self: Component, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)  # first, so that the outermost constructor writes last
        arguments = _settings(signature.bind(self, *args, **kwargs), self._inputs)
        initial_values = {
            name: copy.copy(value)
            for name, value in vars(self).items()
            if name in arguments and _is_plain(value)
        }
        vars(self)["_built_with"] = (arguments, initial_values)

    return remembering


def _settings(call: inspect.BoundArguments, inputs: tuple[str, ...]) -> dict[str, Any]:
    """Returns a constructor's arguments by name, without `self`, `*args` and the `inputs`."""
    call.apply_defaults()
    settings: dict[str, Any] = {}
    for name, value in list(call.arguments.items())[1:]:
        kind = call.signature.parameters[name].kind
        if name in inputs or kind is inspect.Parameter.VAR_POSITIONAL:
            continue
        if kind is inspect.Parameter.VAR_KEYWORD:
            settings.update(value)
        else:
            settings[name] = value
    return settings


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(_is_plain(item) for item in value)
    return isinstance(value, _PLAIN)


def _dataclass_fields(component: Component) -> dict[str, Any]:
    """Returns the attributes that are named in the constructor's signature.

    A dataclass gets its constructor after `__init_subclass__` has run, so that one is not wrapped.
    """
    try:
        names = inspect.signature(type(component)).parameters
    except ValueError:
        return {}
    return {name: value for name, value in vars(component).items() if name in names}
