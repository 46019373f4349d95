from dataclasses import dataclass
from typing import Any


@dataclass
class Trial:
    """One point. It has `values` once told, or an `error` if it failed.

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
        return self.values is None and self.error is None
