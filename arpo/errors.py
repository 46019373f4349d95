"""The errors and warnings that arpo raises on purpose."""

import difflib
import warnings
from collections.abc import Iterable

__all__ = [
    "ArpoError",
    "ArpoWarning",
    "ConfigError",
    "DataError",
    "ExportError",
    "InputError",
    "MissingDependencyError",
    "RunError",
    "SearchExhaustedError",
    "TrainingError",
]


class ArpoError(Exception):
    """A fault that the caller can mend. The message names the cause.

    Example:
        >>> try:
        ...     arpo.load("nowhere")
        ... except ArpoError as error:
        ...     print(error)
        nowhere is not a run folder: it has no manifest.json.
    """


class InputError(ArpoError, ValueError):
    """An argument has the wrong shape, type or value."""


class ConfigError(ArpoError, ValueError):
    """A config key, component name or option is unknown, or its value is not allowed."""


class DataError(ArpoError, ValueError):
    """A data file cannot be read, or cannot be read in just one way."""


class RunError(ArpoError):
    """A run folder cannot be opened, written or resumed."""


class ExportError(ArpoError):
    """A model cannot be expressed in the format asked for. The message says why."""


class TrainingError(ArpoError):
    """Training cannot go on."""


class SearchExhaustedError(ArpoError):
    """Every point of a finite search space has been tried."""


class MissingDependencyError(ArpoError, ImportError):
    """An optional package or resource is absent. The message says how to install it."""


class ArpoWarning(UserWarning):
    """A notice: the work goes on, but not quite as asked."""


def notify(message: str) -> None:
    warnings.warn(message, ArpoWarning, stacklevel=3)


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that is not among `known`, with the nearest one suggested."""
    names = sorted(known)
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"Unknown {what} {name!r}.{hint} Known: {', '.join(names) or 'none'}."


def require(condition: bool, message: str) -> None:
    if not condition:
        raise InputError(message)
