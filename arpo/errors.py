"""The errors and warnings that arpo raises on purpose."""

import difflib
import warnings
from collections.abc import Iterable

__all__ = [
    "ArpoError",
    "ArpoWarning",
    "ConfigError",
    "ConfigWarning",
    "DataError",
    "DataWarning",
    "ExportError",
    "FallbackWarning",
    "InputError",
    "MissingDependencyError",
    "ReliabilityWarning",
    "RunError",
    "RunWarning",
    "SearchExhaustedError",
    "TrainingError",
    "TrainingWarning",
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
    """A notice: the work goes on, but not quite as asked. Each is of one of the classes below.

    To hide one class, call `warnings.simplefilter("ignore", DataWarning)`.
    """


class DataWarning(ArpoWarning):
    """A file was read by a guess that you may want to check, or rows were cut or left out."""


class ConfigWarning(ArpoWarning):
    """A setting has no effect here, or has an effect that is easily missed."""


class TrainingWarning(ArpoWarning):
    """A step, stage or trial failed or did not help, and the training went on without it."""


class RunWarning(ArpoWarning):
    """A run folder was already finished, was damaged, or resumes with a setting that it stored."""


class ReliabilityWarning(ArpoWarning):
    """A score, an estimate or an export should be trusted less than usual."""


class FallbackWarning(ArpoWarning):
    """A slower or simpler computation took the place of one that failed."""


def notify(message: str, category: type[ArpoWarning]) -> None:
    warnings.warn(message, category, stacklevel=3)


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that is not among `known`, with the nearest one suggested."""
    names = sorted(known)
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"Unknown {what} {name!r}.{hint} Known: {', '.join(names) or 'none'}."


def require(condition: bool, message: str) -> None:
    if not condition:
        raise InputError(message)
