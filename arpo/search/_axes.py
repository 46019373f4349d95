"""Maps each kind of parameter to and from an axis of the unit cube that the models see."""

import math
from collections.abc import Iterable
from fractions import Fraction
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from arpo.errors import InputError, require
from arpo.search._parameters import STEP_TOLERANCE, Choice, Float, Int, Parameter, plain

# Coordinates are rounded, so that a point equals itself after a trip through its values.
_DIGITS = 9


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

    def coordinate(self, value: Any) -> float:
        """Returns the value's place on the axis, as a point holds it."""
        return round(self.to_unit(value), _DIGITS)

    def snap(self, units: list[float]) -> list[float]:
        """Returns the coordinate of the value that is nearest to each place on the axis."""
        return [self.coordinate(self.from_unit(unit)) for unit in units]

    def values(self) -> Iterable[Any]:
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


class SteppedAxis(FloatAxis):
    """The numbers `low + index * step`, up to `high`.

    The sums are taken on the numbers as they were written, so three steps of 0.1 make 0.3.
    """

    def __init__(self, parameter: Float, step: float) -> None:
        super().__init__(parameter)
        self._first = _as_written(self.low)
        self._step = _as_written(step)
        high = _as_written(self.high)
        self.step = float(self._step)
        steps = (high - self._first) / self._step
        if self._rounds_to_whole(steps):
            # Three steps of 1 / 3 must reach 1, though that step cannot be written exactly.
            self._last_index = round(steps)
            self._last = high
        else:
            self._last_index = math.floor(steps)
            self._last = self._first + self._last_index * self._step

    def read(self, value: Any) -> Any:
        index = self._index(value)
        if index is None:
            super().read(value)  # which has the message for a value outside the range
            raise InputError(
                f"{value!r} is not {self.low} plus a whole number of steps of {self.step:.12g}."
            )
        return self._value(index)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"step": self.step}

    def from_unit(self, unit: float) -> Any:
        index = round((super().from_unit(unit) - self.low) / self.step)
        return self._value(min(index, self._last_index))

    def values(self) -> Iterable[Any]:
        return map(self._value, range(self._last_index + 1))

    def same(self, value: Any, other: Any) -> bool:
        return self._index(value) == self._index(other)

    def _ends(self) -> tuple[float, float]:
        # The half steps give the first and last numbers as much room as the others.
        low = float(self._first)
        start = low - self.step / 2
        if self.log:
            start = max(start, low / 2)  # a log scale must stay above 0
        return start, float(self._last) + self.step / 2

    def _value(self, index: int) -> Any:
        if index == self._last_index:
            return float(self._last)
        return float(self._first + index * self._step)

    def _rounds_to_whole(self, steps: Fraction) -> bool:
        return abs(steps - round(steps)) <= STEP_TOLERANCE

    def _index(self, value: Any) -> int | None:
        """Returns how many steps `value` lies above `low`, or None if it is not on the axis."""
        if not isinstance(value, Real) or not math.isfinite(value):
            return None
        steps = (_as_written(value) - self._first) / self._step
        index = round(steps)
        if 0 <= index <= self._last_index and self._rounds_to_whole(steps):
            return index
        return None


class IntAxis(SteppedAxis):
    def __init__(self, parameter: Int) -> None:
        super().__init__(parameter, 1 if parameter.step is None else parameter.step)

    def describe(self) -> dict[str, Any]:
        description = super().describe()
        if self.step == 1:  # the default, which a stored study leaves out
            del description["step"]
        return description

    def _value(self, index: int) -> int:
        return int(self._first + index * self._step)

    def _rounds_to_whole(self, steps: Fraction) -> bool:
        return steps.denominator == 1  # whole numbers have no rounding to allow for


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
        return self.options[self._bin(unit)]

    def snap(self, units: list[float]) -> list[float]:
        coordinates = [self.coordinate(option) for option in self.options]
        return [coordinates[self._bin(unit)] for unit in units]

    def values(self) -> Iterable[Any]:
        return self.options

    def same(self, value: Any, other: Any) -> bool:
        return self._index(value) == self._index(other)

    def is_switch(self) -> bool:
        are_flags = all(isinstance(option, bool) for option in self.options)
        return are_flags and set(self.options) == {False, True}

    def _bin(self, unit: float) -> int:
        return min(int(unit * len(self.options)), len(self.options) - 1)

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
    if parameter.step is not None:
        return SteppedAxis(parameter, parameter.step)
    return FloatAxis(parameter)


def _as_written(number: Any) -> Fraction:
    """Returns the shortest decimal that reads as the number: 1/10 for 0.1, in float32 too."""
    if isinstance(number, int):
        return Fraction(number)
    return Fraction(str(np.asarray(number)))
