"""How an example becomes tokens, and its loss and metrics."""

from arpo.tasks import _choices, _code, _generation, _regression, _spans  # noqa: F401 (they register)
from arpo.tasks._task import Task, tasks

__all__ = ["Task", "tasks"]
