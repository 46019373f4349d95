"""Tasks, which say how an example becomes tokens, and what its loss and metrics are."""

from arpo.tasks import _choices, _code, _generation, _regression, _spans  # noqa: F401 (they register)
from arpo.tasks._classification import Classification as Classification
from arpo.tasks._multi_label import MultiLabel as MultiLabel
from arpo.tasks._shares import completed_shares as completed_shares
from arpo.tasks._task import Task, tasks
from arpo.tasks._tokeniser import Tokeniser

__all__ = ["Task", "Tokeniser", "tasks"]
