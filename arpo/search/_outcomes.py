"""What a trial is scored on, and its map to tensors in which more is better."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from arpo.errors import InputError, require, unknown

Values = dict[str, float]
Bounds = tuple[float | None, float | None]


class Outcomes:
    """The names that a trial is scored on: the objectives, then whatever else is constrained.

    A "row" has a column for each, negated where the objective is minimised. "Gains" are the
    objectives' columns of a row.
    """

    def __init__(self, objectives: Mapping[str, str], constraints: Mapping[str, Bounds]) -> None:
        require(1 <= len(objectives) <= 4, f"A study needs 1 to 4 objectives, got {objectives}.")
        for direction in objectives.values():
            require(direction in ("max", "min"), unknown("direction", direction, ("max", "min")))
        self.objectives = list(objectives)
        self.names = list(dict.fromkeys([*objectives, *constraints]))
        self.signs = _vector(-1 if objectives.get(name) == "min" else 1 for name in self.names)
        ends = [_checked_ends(name, constraints.get(name, (None, None))) for name in self.names]
        signed_ends = torch.tensor(ends, dtype=torch.float64).T * self.signs
        # Negating an outcome swaps its bounds.
        self.lower, self.upper = signed_ends.sort(dim=0).values

    def read(self, values: Mapping[str, Any]) -> Values:
        """Checks a user's scores, and returns them as floats in the study's order."""
        require(
            isinstance(values, Mapping) and set(values) == set(self.names),
            f"Expected values for {self.names}, got {values!r}.",
        )
        try:
            return {name: float(values[name]) for name in self.names}
        except (TypeError, ValueError) as error:
            raise InputError(f"Each value must be one number, got {values!r}.") from error

    def to_rows(self, values: Iterable[Values]) -> Tensor:
        rows = [[scores[name] for name in self.names] for scores in values]
        return torch.tensor(rows, dtype=torch.float64).view(-1, len(self.names)) * self.signs

    def from_row(self, row: Tensor) -> Values:
        return dict(zip(self.names, (row * self.signs).tolist(), strict=True))

    def gains(self, rows: Tensor) -> Tensor:
        """Returns the objectives' columns."""
        return rows[..., : len(self.objectives)]

    def feasible(self, rows: Tensor) -> Tensor:
        """Returns a mask of the rows that meet every constraint."""
        return ((self.lower <= rows) & (rows <= self.upper)).all(-1)

    def by_objective(self, numbers: Mapping[str, float], *, default: float) -> Tensor:
        """Checks numbers given for some objectives, and returns a vector over all of them."""
        for name, number in numbers.items():
            require(name in self.objectives, unknown("objective", name, self.objectives))
            require(_is_finite(number), f"Expected a finite number for {name!r}, got {number!r}.")
        return _vector(numbers.get(name, default) for name in self.objectives)

    def floor(self, limits: Mapping[str, float]) -> Tensor:
        """Returns the least acceptable gains, from limits on some of the objectives."""
        signed = self.by_objective(limits, default=math.nan) * self.gains(self.signs)
        return signed.masked_fill(signed.isnan(), -math.inf)

    def reference(self, point: Mapping[str, float]) -> Tensor:
        """Returns a reference point, which needs a value for every objective, as gains."""
        require(
            set(point) == set(self.objectives),
            f"A reference point needs values for {self.objectives}, got {list(point)}.",
        )
        return self.floor(point)

    def noise(self, deviations: Mapping[str, float]) -> Tensor:
        """Returns each outcome's standard deviation, or NaN where it is not known."""
        for name, deviation in deviations.items():
            require(name in self.names, unknown("outcome", name, self.names))
            require(
                _is_finite(deviation) and deviation >= 0,
                f"The noise of {name!r} must be a standard deviation, got {deviation!r}.",
            )
        return _vector(deviations.get(name, math.nan) for name in self.names)


def _vector(numbers: Iterable[float]) -> Tensor:
    return torch.tensor(list(numbers), dtype=torch.float64)


def _is_finite(number: Any) -> bool:
    return isinstance(number, Real) and math.isfinite(number)


def _checked_ends(name: str, bounds: Bounds) -> tuple[float, float]:
    """Returns a constraint's low and high ends, with an infinity in place of None."""
    require(
        isinstance(bounds, tuple | list)
        and len(bounds) == 2
        and all(end is None or _is_finite(end) for end in bounds),
        f"The constraint on {name!r} must be (low, high), with None for no bound; got {bounds!r}.",
    )
    low = -math.inf if bounds[0] is None else bounds[0]
    high = math.inf if bounds[1] is None else bounds[1]
    require(low < high, f"The constraint on {name!r} needs low < high, got {bounds!r}.")
    return low, high
