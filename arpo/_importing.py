"""Imports a user's module, so that the components in it register themselves."""

import importlib
import sys
from pathlib import Path

from arpo.errors import ConfigError

IMPORT_HELP = "A module or .py file that registers components of your own. May be repeated."


def import_components(module: str) -> None:
    """Imports a .py file, or a module that is installed or lies in the current folder."""
    if not module.endswith(".py"):
        _import(module, Path.cwd())
        return
    file = Path(module).resolve()
    if not file.is_file():
        raise ConfigError(f"Cannot import {module}: there is no such file.")
    origin = _import(file.stem, file.parent)
    if origin is None or not file.samefile(origin):
        raise ConfigError(
            f"Cannot import {module}: another module is named {file.stem!r}. Rename the file."
        )


def _import(name: str, folder: Path) -> str | None:
    """Imports the module, and returns the path of its file."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # last, so that no file there hides an installed package
    try:
        module = importlib.import_module(name)
    except Exception as error:
        raise ConfigError(f"Cannot import {name}: {type(error).__name__}: {error}") from error
    return getattr(module, "__file__", None)
