"""Text models that hold up in a new domain and under attack, built from parts that work alone."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from arpo._classifier import TextClassifier
    from arpo._projection import DomainInvariantProjection
    from arpo.auditing import audit
    from arpo.composer import compare, compose, compose_distillation
    from arpo.distill import load_student
    from arpo.inference import load
    from arpo.types import Example

__version__ = "0.1.0"
__all__ = [
    "DomainInvariantProjection",
    "Example",
    "TextClassifier",
    "audit",
    "compare",
    "compose",
    "compose_distillation",
    "load",
    "load_student",
]

# Resolved at first use, so that `import arpo.estimators` does not load transformers.
_HOMES = {
    "DomainInvariantProjection": "_projection",
    "Example": "types",
    "TextClassifier": "_classifier",
    "audit": "auditing",
    "compare": "composer",
    "compose": "composer",
    "compose_distillation": "composer",
    "load": "inference",
    "load_student": "distill",
}
_PACKAGES = (
    "data",
    "distill",
    "errors",
    "estimators",
    "evaluation",
    "gate",
    "inference",
    "kernels",
    "losses",
    "models",
    "perturb",
    "rivals",
    "search",
    "spelling",
    "tasks",
    "training",
)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"arpo.{_HOMES[name]}"), name)
    if name in _PACKAGES:
        return importlib.import_module(f"arpo.{name}")
    raise AttributeError(f"module 'arpo' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_PACKAGES]
