"""The config, turned into the calls that a user could have written. Nothing else knows it.

The modules that import torch are loaded late, so that a mistyped key is named at once.
"""

from arpo.composer._compare import compare as compare
from arpo.composer._config import Schema as Schema
from arpo.composer._config import read_settings as read_settings
from arpo.composer._distill_schema import DISTILL as DISTILL
from arpo.composer._fit_schema import FIT as FIT
from arpo.composer._job import Job as Job
from arpo.composer._job import compose as compose
from arpo.composer._job import compose_distillation as compose_distillation
from arpo.composer._presets import DEMO as DEMO
