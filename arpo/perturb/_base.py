"""The base class of operators, and their registry."""

from typing import ClassVar

from arpo._component import Component
from arpo.errors import require
from arpo.registry import Registry

LEVELS = ("task", "phrase", "token")


class Operator(Component):
    """A perturbation with a strength. Strength 0 changes nothing.

    Attributes:
        level: "task", "phrase" or "token". A `Strategy` applies them in that order.
        max_strength: The top of the range that a search tries.
        cross_domain: Whether it needs rows from a second domain.

    Example:
        >>> operators.create("span_deletion", strength=0.2).level
        'phrase'
    """

    level: str = "token"
    max_strength: ClassVar[float] = 1.0
    cross_domain: ClassVar[bool] = False

    def __init__(self, strength: float = 0.1) -> None:
        require(
            isinstance(strength, int | float) and 0 <= strength < float("inf"),
            f"strength must be a number of 0 or more, got {strength!r}.",
        )
        self.strength = strength

    def __repr__(self) -> str:
        return f"{type(self).__name__}(strength={self.strength:g})"


operators: Registry[Operator] = Registry("operator", "arpo.operators")
