"""Components that can say how they were built, so that a run can record and rebuild them."""

import contextlib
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
    """Remembers its constructor's arguments. A subclass need do nothing for that."""

    _inputs: ClassVar[tuple[str, ...]] = ()  # arguments that are not settings, and are not kept

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__init__" in vars(cls):
            cls.__init__ = _remembering(cls.__init__)  # type: ignore[method-assign]

    def get_config(self) -> dict[str, Any]:
        """The arguments that build an equal component, in its first state.

        An attribute that was changed afterwards stands in for the argument of its name.
        """
        arguments, first = vars(self).get("_built_with") or (_own_fields(self), {})
        now = {name: getattr(self, name) for name in first}
        return arguments | {name: value for name, value in now.items() if value != first[name]}


def rebuilt(component: C, **changes: Any) -> C:
    return type(component)(**component.get_config() | changes)


def describe(value: Any) -> Any:
    """As JSON. An object that has no `get_config` is known by its class alone."""
    if isinstance(value, _PLAIN):
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(describe, value))
    kind = value if inspect.isclass(value) or inspect.isroutine(value) else type(value)
    has_config = kind is not value and hasattr(value, "get_config")
    options = describe(value.get_config()) if has_config else None
    return {"class": kind.__name__, "options": options}


def _remembering(init: Callable[..., None]) -> Callable[..., None]:
    signature = inspect.signature(init)

    @functools.wraps(init)
    def remembering(self: Component, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)  # so the outermost constructor writes last
        bound = signature.bind(self, *args, **kwargs)
        bound.apply_defaults()
        arguments: dict[str, Any] = {}
        for name, value in list(bound.arguments.items())[1:]:
            kind = signature.parameters[name].kind
            if kind is not inspect.Parameter.VAR_POSITIONAL and name not in self._inputs:
                arguments |= value if kind is inspect.Parameter.VAR_KEYWORD else {name: value}
        own = {name: value for name, value in vars(self).items() if name in arguments}
        first = {name: copy.copy(value) for name, value in own.items() if _is_plain(value)}
        vars(self)["_built_with"] = arguments, first

    return remembering


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if type(value) in (list, tuple) else isinstance(value, _PLAIN)


def _own_fields(component: Component) -> dict[str, Any]:
    """For a dataclass, whose constructor is written after its class is made."""
    with contextlib.suppress(ValueError):
        names = inspect.signature(type(component)).parameters
        return {name: value for name, value in vars(component).items() if name in names}
    return {}
