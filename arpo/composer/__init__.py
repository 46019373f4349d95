"""The config, and building objects from it. No other package knows the config."""

from arpo.composer._compare import compare
from arpo.composer._job import compose
from arpo.composer._model import load

__all__ = ["compare", "compose", "load"]
