"""Maps each kind of parameter to and from an axis of the unit cube that the models see."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, ClassVar

from arpo.errors import InputError, require
from arpo.search._parameters import Choice, Float, Int, Parameter, plain


class Axis:
    """One parameter, with its values laid out from 0 to 1."""

    is_choice: ClassVar[bool] = False
    inactive: ClassVar[float]  # the coordinate of a point in which the parameter does not exist

    def __init__(self, parameter: Parameter) -> None:
        self.type_name = type(parameter).__name__
        self.when = {} if parameter.when is None else dict(parameter.when)

    def read(self, value: Any) -> Any:
        """Checks a user's value, and returns it as a plain Python value."""
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        """Returns the parameter's definition, as a stored study holds it."""
        raise NotImplementedError

    def to_unit(self, value: Any) -> float:
        raise NotImplementedError

    def from_unit(self, unit: float) -> Any:
        raise NotImplementedError

    def values(self) -> Sequence[Any]:
        """Returns every value of a discrete parameter, and none for a continuous one."""
        return ()

    def same(self, value: Any, other: Any) -> bool:
        """Returns whether two values are one value of this parameter."""
        return value == other

    def is_switch(self) -> bool:
        """Returns whether the parameter is a choice between False and True."""
        return False


class FloatAxis(Axis):
    inactive = 0.5  # at an end, "off" would pass for an extreme value

    def __init__(self, parameter: Float) -> None:
        super().__init__(parameter)
        self.low = parameter.low
        self.high = parameter.high
        self.log = parameter.log

    def read(self, value: Any) -> Any:
        require(
            isinstance(value, Real) and self.low <= float(value) <= self.high,
            f"{value!r} is outside {self.low} to {self.high}.",
        )
        return float(value)

    def describe(self) -> dict[str, Any]:
        return {
            "type": self.type_name,
            "low": self.low,
            "high": self.high,
            "log": self.log,
            "when": self.when,
        }

    def to_unit(self, value: Any) -> float:
        start, end = self._ends()
        if self.log:
            return (math.log(value) - math.log(start)) / (math.log(end) - math.log(start))
        return (value - start) / (end - start)

    def from_unit(self, unit: float) -> Any:
        start, end = self._ends()
        value = start * (end / start) ** unit if self.log else start + unit * (end - start)
        return float(min(max(value, self.low), self.high))

    def _ends(self) -> tuple[float, float]:
        """Returns the values at 0 and at 1."""
        return self.low, self.high


class IntAxis(FloatAxis):
    def read(self, value: Any) -> int:
        require(super().read(value) % 1 == 0, f"{value!r} is not a whole number.")
        return int(value)

    def from_unit(self, unit: float) -> int:
        return round(super().from_unit(unit))

    def values(self) -> Sequence[int]:
        return range(int(self.low), int(self.high) + 1)

    def _ends(self) -> tuple[float, float]:
        # The half steps give the first and last numbers as much room as the others.
        return self.low - 0.5, self.high + 0.5


class ChoiceAxis(Axis):
    """Cuts the axis into equal bins, and puts each option in the middle of one."""

    is_choice = True
    inactive = 0.0  # no option lies here

    def __init__(self, parameter: Choice) -> None:
        super().__init__(parameter)
        self.options = parameter.options

    def read(self, value: Any) -> Any:
        return self.options[self._checked_index(value)]

    def describe(self) -> dict[str, Any]:
        return {"type": self.type_name, "options": list(self.options), "when": self.when}

    def to_unit(self, value: Any) -> float:
        return (self._checked_index(value) + 0.5) / len(self.options)

    def from_unit(self, unit: float) -> Any:
        return self.options[min(int(unit * len(self.options)), len(self.options) - 1)]

    def values(self) -> Sequence[Any]:
        return self.options

    def same(self, value: Any, other: Any) -> bool:
        return self._index(value) == self._index(other)

    def is_switch(self) -> bool:
        are_flags = all(isinstance(option, bool) for option in self.options)
        return are_flags and set(self.options) == {False, True}

    def _index(self, value: Any) -> int | None:
        """Returns the index of the option that equals `value`, and prefers one of its type.

        1, 1.0 and True are equal in Python, but may be different options, as in scikit-learn.
        """
        value = plain(value)
        first_equal = None
        for index, option in enumerate(self.options):
            if option is value or option == value:
                if type(option) is type(value):
                    return index
                if first_equal is None:
                    first_equal = index
        return first_equal

    def _checked_index(self, value: Any) -> int:
        index = self._index(value)
        if index is None:
            raise InputError(f"{value!r} is not one of {list(self.options)}.")
        return index


def make_axis(name: str, parameter: Parameter) -> Axis:
    if isinstance(parameter, Choice):
        return ChoiceAxis(parameter)
    if isinstance(parameter, Int):
        return IntAxis(parameter)
    require(isinstance(parameter, Float), f"{name!r} must be a Float, Int or Choice.")
    return FloatAxis(parameter)
