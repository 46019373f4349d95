"""Named components, from this package, from the user's code, or from other packages."""

import inspect
from collections.abc import Callable, Iterable
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Generic, TypeVar, overload

from arpo.errors import ConfigError, unknown

__all__ = ["Registry"]

T = TypeVar("T")
Factory = TypeVar("Factory", bound=Callable[..., Any])


def takes(factory: Callable[..., Any], option: str) -> bool:
    """Returns whether the factory accepts `option`, by name or through `**kwargs`."""
    parameters = inspect.signature(factory).parameters
    if option in parameters:
        return True
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


def accepted(factory: Callable[..., Any], /, **offers: Any) -> dict[str, Any]:
    """Returns the items of `offers` that the factory's signature names."""
    parameters = inspect.signature(factory).parameters
    return {name: value for name, value in offers.items() if name in parameters}


class Registry(Generic[T]):
    """Maps names to classes or functions that build a `T`.

    Installed packages add to it through the entry-point `group`. Their code is imported only
    when its name is asked for.

    Args:
        kind: What a component is called in messages, such as "estimator".
        group: The entry-point group.

    Example:
        >>> containers = Registry("container")
        >>> _ = containers.register("mapping", dict)
        >>> containers.names()
        ['mapping']
    """

    def __init__(self, kind: str, group: str | None = None) -> None:
        self._kind = kind
        self._group = group
        self._factories: dict[str, Callable[..., T]] = {}

    @overload
    def register(self, name: str) -> Callable[[Factory], Factory]: ...
    @overload
    def register(self, name: str, factory: Factory) -> Factory: ...
    def register(self, name: str, factory: Callable[..., T] | None = None) -> Any:
        """Adds `factory` under `name`. Without a factory, returns a decorator."""
        if not isinstance(name, str):
            raise ConfigError(
                f"register() takes the name first, as in @register('my_{self._kind}')."
            )
        if factory is None:
            return lambda decorated: self.register(name, decorated)
        if name in self._factories:
            raise ConfigError(
                f"The {self._kind} {name!r} is already registered, as {self._factories[name]!r}."
            )
        self._factories[name] = factory
        return factory

    def get(self, name: str) -> Callable[..., T]:
        """Returns the class or function registered under `name`."""
        if name not in self._factories:
            if name not in self._entry_points:
                raise ConfigError(unknown(self._kind, name, self.names()))
            self._load(self._entry_points[name])
        return self._factories[name]

    def create(self, name: str, /, **options: Any) -> T:
        """Builds the component. An option that it does not take is an error."""
        factory = self.get(name)
        self.check_options(name, options)
        try:
            inspect.signature(factory).bind(**options)
        except TypeError as error:
            raise ConfigError(f"The {self._kind} {name!r} is {error}.") from None
        return factory(**options)

    def name_of(self, component: T) -> str | None:
        """Returns the name under which the component's class is registered, if it is.

        `create(name, **component.get_config())` then rebuilds the component.
        """
        for name, factory in self._factories.items():
            if factory is type(component):
                return name
        return None

    def names(self) -> list[str]:
        """Returns every name that is registered or installed, sorted."""
        return sorted({*self._factories, *self._entry_points})

    def check_options(self, name: str, options: Iterable[str]) -> None:
        """Raises `ConfigError` for an unknown name or option, without building anything."""
        factory = self.get(name)
        for option in options:
            if not takes(factory, option):
                known = inspect.signature(factory).parameters
                raise ConfigError(f"The {self._kind} {name!r}: {unknown('option', option, known)}")

    def __contains__(self, name: object) -> bool:
        return name in self._factories or name in self._entry_points

    @cached_property
    def _entry_points(self) -> dict[str, EntryPoint]:
        if not self._group:
            return {}
        return {point.name: point for point in entry_points(group=self._group)}

    def _load(self, point: EntryPoint) -> None:
        try:
            factory = point.load()
        except Exception as error:
            raise ConfigError(
                f"The {self._kind} {point.name!r} failed to load from {point.value}: {error}"
            ) from error
        # Importing the plug-in may have registered it already, by the decorator.
        self._factories.setdefault(point.name, factory)
