"""The config, turned into the calls that a user could have written. Nothing else knows it.

The modules that import torch are loaded late, so that a mistyped key is named at once.
"""

from typing import Any

import arpo
from arpo.composer._compare import compare
from arpo.composer._config import Schema as Schema
from arpo.composer._config import read_settings as read_settings
from arpo.composer._distill_schema import DISTILL as DISTILL
from arpo.composer._fit_schema import FIT as FIT
from arpo.composer._job import Job as Job
from arpo.composer._job import compose, compose_distillation
from arpo.composer._presets import DEMO as DEMO

__all__ = ["compare", "compose", "compose_distillation", "load", "load_student"]


def __getattr__(name: str) -> Any:
    if name in ("load", "load_student"):
        return getattr(arpo, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
