from dataclasses import dataclass
from typing import Any


@dataclass
class Trial:
    """One point of a study. It has `values` once it is told, or an `error` if it failed.

    Example:
        >>> study = Study({"x": Float(0, 1)}, {"loss": "min"}, acquisition="sobol")
        >>> trial = study.ask()
        >>> trial.number, trial.pending
        (0, True)
    """

    number: int
    params: dict[str, Any]
    values: dict[str, float] | None = None
    error: str | None = None

    @property
    def pending(self) -> bool:
        """Whether the trial has been asked for, and not yet told."""
        return self.values is None and self.error is None
