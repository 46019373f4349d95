"""Temporary patches, for the few places where a library offers no switch."""

import contextlib
import os
from collections.abc import Iterator

_ABSENT = object()


@contextlib.contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Sets an attribute within the block."""
    before = getattr(owner, name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if before is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, before)


@contextlib.contextmanager
def environment(**values: str) -> Iterator[None]:
    """Sets these variables within the block, and undoes every change that is made in it."""
    before = dict(os.environ)
    os.environ.update(values)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def ignore(*_: object, **__: object) -> None:
    """Does nothing. It stands in for a function that is to be switched off."""
