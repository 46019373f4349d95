"""The `arpo` command: it parses arguments, shows progress and prints results."""

from arpo.cli._app import main

__all__ = ["main"]
