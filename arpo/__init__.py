"""Soft prompts that hold up in a new domain and under attack, built from parts that work alone."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from arpo.composer import compare, compose, compose_distillation, load, load_student
    from arpo.types import Example

__version__ = "0.1.0"
__all__ = ["Example", "compare", "compose", "compose_distillation", "load", "load_student"]

# Resolved at first use, so that `import arpo.estimators` does not load transformers.
_HOMES = dict.fromkeys(__all__, "arpo.composer") | {"Example": "arpo.types"}
_PACKAGES = (
    "distill",
    "errors",
    "estimators",
    "evaluation",
    "gate",
    "kernels",
    "losses",
    "models",
    "perturb",
    "search",
    "spelling",
    "tasks",
)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    if name in _PACKAGES:
        return importlib.import_module(f"arpo.{name}")
    raise AttributeError(f"module 'arpo' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_PACKAGES]
