"""The config, and building objects from it. No other package knows the config."""

from arpo.composer._compare import compare
from arpo.composer._distill import compose_distillation, load_student
from arpo.composer._job import compose
from arpo.composer._model import load

__all__ = ["compare", "compose", "compose_distillation", "load", "load_student"]
