from dataclasses import dataclass
from typing import Any


@dataclass
class Trial:
    """One point. It has `values` once told, or an `error` if it failed."""

    number: int
    params: dict[str, Any]
    values: dict[str, float] | None = None
    error: str | None = None

    @property
    def pending(self) -> bool:
        return self.values is None and self.error is None
