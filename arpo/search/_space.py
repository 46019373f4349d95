"""Parameters, and their map to and from the unit cube that the models see."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch
from torch import Tensor

from arpo.errors import InputError, require, unknown

Params = dict[str, Any]
# Where a parameter is inactive, every point has this value for it.
_INACTIVE = 0.0


@dataclass(frozen=True)
class Float:
    """A number from `low` to `high`.

    With `when={"name": value}` it exists only where that earlier parameter has that value.
    """

    low: float
    high: float
    log: bool = False
    _: KW_ONLY
    when: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        require(
            -math.inf < self.low < self.high < math.inf,
            f"Need finite low < high, got {self.low} and {self.high}.",
        )
        require(not self.log or self.low > 0, f"A log scale needs low > 0, got {self.low}.")

    def _ends(self) -> tuple[float, float]:
        return self.low, self.high

    def _to_unit(self, value: Any) -> float:
        require(self.low <= value <= self.high, f"{value!r} is outside {self.low} to {self.high}.")
        low, high, value = (math.log(v) if self.log else v for v in (*self._ends(), value))
        return (value - low) / (high - low)

    def _from_unit(self, unit: float) -> Any:
        low, high = self._ends()
        value = low * (high / low) ** unit if self.log else low + unit * (high - low)
        return min(max(value, self.low), self.high)

    def _values(self) -> Sequence[Any] | None:
        return None


@dataclass(frozen=True)
class Int(Float):
    """A whole number from `low` to `high`, both included."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.low % 1 == self.high % 1 == 0,
            f"Int needs whole ends, got {self.low} and {self.high}.",
        )

    def _ends(self) -> tuple[float, float]:
        return self.low - 0.5, self.high + 0.5

    def _from_unit(self, unit: float) -> int:
        return round(super()._from_unit(unit))

    def _values(self) -> Sequence[int]:
        return range(int(self.low), int(self.high) + 1)


@dataclass(frozen=True)
class Choice:
    """One of `options`, which have no order. `when` is as for `Float`."""

    options: Sequence[Any]
    _: KW_ONLY
    when: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        require(
            len(self.options) > 0 and not isinstance(self.options, str),
            "Choice needs a list of options.",
        )

    def _to_unit(self, value: Any) -> float:
        require(value in self.options, f"{value!r} is not one of {list(self.options)}.")
        return (self.options.index(value) + 0.5) / len(self.options)

    def _from_unit(self, unit: float) -> Any:
        return self.options[min(int(unit * len(self.options)), len(self.options) - 1)]

    def _values(self) -> Sequence[Any]:
        return self.options


Parameter = Float | Int | Choice


class Space:
    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        require(len(parameters) > 0, "A study needs at least one parameter.")
        self.parameters = dict(parameters)
        for index, (name, parameter) in enumerate(self.parameters.items()):
            require(
                isinstance(parameter, Float | Choice), f"{name!r} must be a Float, Int or Choice."
            )
            for parent, value in (parameter.when or {}).items():
                earlier = list(parameters)[:index]
                require(
                    parent in earlier, f"{name!r}: {unknown('earlier parameter', parent, earlier)}"
                )
                parameters[parent]._to_unit(value)
        self.categorical = [i for i, p in enumerate(parameters.values()) if isinstance(p, Choice)]

    def __len__(self) -> int:
        return len(self.parameters)

    def decode(self, point: Sequence[float]) -> Params:
        params: Params = {}
        for (name, parameter), unit in zip(self.parameters.items(), point, strict=True):
            if _is_active(parameter, params):
                params[name] = parameter._from_unit(unit)
        return params

    def encode(self, params: Mapping[str, Any]) -> tuple[float, ...]:
        active = [
            name for name, parameter in self.parameters.items() if _is_active(parameter, params)
        ]
        if set(params) != set(active):
            raise InputError(f"Expected values for {active}, got {list(params)}.")
        return tuple(
            round(parameter._to_unit(params[name]), 9) if name in params else _INACTIVE
            for name, parameter in self.parameters.items()
        )

    def snap(self, points: Tensor) -> list[tuple[float, ...]]:
        """The real points nearest to any in the unit cube."""
        return [self.encode(self.decode(point)) for point in points.clamp(0, 1).tolist()]

    def every_point(self) -> Iterator[tuple[float, ...]]:
        """All the points of a finite space, and none of one that has a `Float`."""
        values = [parameter._values() for parameter in self.parameters.values()]
        if any(options is None for options in values):
            return
        axes = [
            [p._to_unit(v) for v in options or ()]
            for p, options in zip(self.parameters.values(), values, strict=True)
        ]
        for point in itertools.product(*axes):
            yield self.encode(self.decode(point))

    def neighbours(
        self, points: Tensor, count: int, spread: float, generator: torch.Generator
    ) -> Tensor:
        """Random small moves from `points`, each of which may also redraw a choice."""
        start = points[torch.randint(len(points), (count,), generator=generator)]
        chance, redrawn = torch.rand(2, *start.shape, generator=generator, dtype=start.dtype)
        moved = start + spread * torch.randn(
            start.shape, generator=generator, dtype=start.dtype
        ) * (chance < 0.5)
        moved[:, self.categorical] = start[:, self.categorical]
        return torch.where(chance > 1 - 0.7 / len(self), redrawn, moved)


def _is_active(parameter: Parameter, params: Mapping[str, Any]) -> bool:
    return all(
        name in params and params[name] == value for name, value in (parameter.when or {}).items()
    )
