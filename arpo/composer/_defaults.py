"""Lets a config key take its default from the argument that the key is passed to.

The owner is imported only when a default is needed, so a mistyped key is named before torch loads.
"""

import functools
import inspect
import pkgutil
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Default:
    """The default of one argument of `owner`, which is a name such as "arpo.training:Trainer"."""

    owner: str
    argument: str

    def value(self) -> Any:
        default = _signature(self.owner).parameters[self.argument].default
        return list(default) if isinstance(default, tuple) else default


class DefaultsOf:
    """`DefaultsOf("arpo.training:TrainingArguments").batch_size` is that argument's `Default`."""

    def __init__(self, owner: str) -> None:
        self._owner = owner

    def __getattr__(self, argument: str) -> Default:
        return Default(self._owner, argument)


@functools.cache
def _signature(owner: str) -> inspect.Signature:
    return inspect.signature(pkgutil.resolve_name(owner))
