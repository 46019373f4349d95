"""A search space, as the unit cube that the models see."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from arpo.errors import InputError, require, unknown
from arpo.search._axes import Axis, make_axis
from arpo.search._conditions import Conditions
from arpo.search._parameters import Parameter

# A value for each active parameter, by name.
Params = dict[str, Any]
# A coordinate from 0 to 1 for every parameter, active or not.
Point = tuple[float, ...]
_POINTS_TO_AVERAGE = 256


class Space:
    """Converts between a user's parameters and points, and draws points."""

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        require(len(parameters) > 0, "A study needs at least one parameter.")
        self.axes: dict[str, Axis] = {}
        for name, parameter in parameters.items():
            axis = make_axis(name, parameter)
            for parent, value in axis.when.items():
                require(
                    parent in self.axes,
                    f"{name!r}: {unknown('earlier parameter', parent, self.axes)}",
                )
                self.axes[parent].read(value)
            self.axes[name] = axis
        self.categorical = [
            column for column, axis in enumerate(self.axes.values()) if axis.is_choice
        ]
        # The numbers that exist only for some values of other parameters.
        self.conditional = [
            column
            for column, axis in enumerate(self.axes.values())
            if axis.when and not axis.is_choice
        ]
        self.conditions = Conditions(self.axes)

    def __len__(self) -> int:
        return len(self.axes)

    def describe(self) -> dict[str, Any]:
        return {name: axis.describe() for name, axis in self.axes.items()}

    def read(self, params: Mapping[str, Any]) -> Params:
        """Checks a user's parameters, and returns them as plain Python values."""
        active = [name for name, axis in self.axes.items() if self._is_active(axis, params)]
        require(set(params) == set(active), f"Expected values for {active}, got {list(params)}.")
        checked = {}
        for name in active:
            try:
                checked[name] = self.axes[name].read(params[name])
            except InputError as error:
                raise InputError(f"{name!r}: {error}") from None
        return checked

    def decode(self, point: Sequence[float]) -> Params:
        params: Params = {}
        for (name, axis), unit in zip(self.axes.items(), point, strict=True):
            if self._is_active(axis, params):
                params[name] = axis.from_unit(unit)
        return params

    def encode(self, params: Mapping[str, Any]) -> Point:
        return tuple(
            axis.coordinate(params[name]) if name in params else axis.inactive
            for name, axis in self.axes.items()
        )

    def stack(self, points: Sequence[Point]) -> Tensor:
        """Returns the points as a (points, parameters) tensor."""
        return torch.tensor(points, dtype=torch.float64).view(-1, len(self))

    def snap(self, coordinates: Tensor) -> list[Point]:
        """Returns the point of the space that is nearest to each row of coordinates."""
        axes = self.axes.values()
        columns = coordinates.clamp(0, 1).T.tolist()
        snapped = [axis.snap(column) for axis, column in zip(axes, columns, strict=True)]
        points = torch.tensor(snapped, dtype=torch.float64).T
        inactive = points.new_tensor([axis.inactive for axis in axes])
        points = torch.where(self.conditions.active(points), points, inactive)
        return [tuple(point) for point in points.tolist()]

    def sobol(self, count: int, seed: int) -> Tensor:
        """Returns the first coordinates of a scrambled Sobol sequence, not yet snapped."""
        engine = torch.quasirandom.SobolEngine(len(self), scramble=True, seed=seed)
        return engine.draw(count, dtype=torch.float64)

    def untried(self, tried: set[Point], *, count: int, seed: int) -> list[Point]:
        """Returns the next Sobol points, or if all were tried, what a finite space has left."""
        drawn = self.snap(self.sobol(len(tried) + count, seed))
        fresh = [point for point in dict.fromkeys(drawn) if point not in tried]
        if fresh:
            return fresh
        remaining = (point for point in self._every_point() if point not in tried)
        return list(itertools.islice(remaining, count))

    def neighbours(self, points: Tensor, count: int, spread: float) -> list[Point]:
        """Returns random small moves from `points`, each of which may also redraw a parameter."""
        start = points[torch.randint(len(points), (count,))]
        # A low draw moves a coordinate, a high one redraws it, and any other leaves it alone.
        draws = torch.rand_like(start)
        redrawn = torch.rand_like(start)
        moved = torch.where(draws < 0.5, start + spread * torch.randn_like(start), start)
        moved[:, self.categorical] = start[:, self.categorical]
        redraw = draws > 1 - 1 / max(len(self), 4)
        # A parameter that a redrawn choice activates has no earlier value to stay near.
        redraw |= ~self.conditions.active(start)
        return self.snap(torch.where(redraw, redrawn, moved))

    def single_changes(self, points: Tensor, count: int, donors: Tensor) -> list[Point]:
        """Returns moves from `points` that redraw one choice or conditional number, and no more.

        Half of the numbers that a move activates take the value that one of the `donors` has.
        """
        start = points[torch.randint(len(points), (count,))]
        redrawn = torch.rand_like(start)
        # For each parameter, a random one of the donors in which it exists, if there is any.
        exists = self.conditions.active(donors)
        draws = torch.rand(count, *donors.shape) * exists
        donated = donors.gather(0, draws.argmax(1))
        takes_donated = exists.any(0) & (torch.rand_like(start) < 0.5)
        active = self.conditions.active(start)
        start = torch.where(active, start, torch.where(takes_donated, donated, redrawn))

        changeable = torch.zeros_like(active)
        changeable[:, self.categorical + self.conditional] = True
        column = (torch.rand_like(start) * (changeable & active)).argmax(1, keepdim=True)
        return self.snap(start.scatter(1, column, redrawn.gather(1, column)))

    def switches(self) -> list[str]:
        """Returns the names of the choices between False and True."""
        return [name for name, axis in self.axes.items() if axis.is_switch()]

    def off_and_on(self, switch: str) -> tuple[Tensor, Tensor]:
        """Returns one spread of points in which `switch` exists, with it off and with it on."""
        cube = self.sobol(_POINTS_TO_AVERAGE, seed=0)
        self._fix(cube, switch, False)
        off = self.stack(self.snap(cube))
        self._fix(cube, switch, True)
        on = self.stack(self.snap(cube))
        return off, on

    def _fix(self, cube: Tensor, name: str, value: Any) -> None:
        """Sets a parameter in every row, and its parents so that it is active."""
        axis = self.axes[name]
        cube[:, list(self.axes).index(name)] = axis.to_unit(value)
        for parent, needed in axis.when.items():
            self._fix(cube, parent, needed)

    def _every_point(self, prefix: Point = ()) -> Iterator[Point]:
        """Yields the points that begin with `prefix`, unless a continuous number is active."""
        if len(prefix) == len(self):
            yield prefix
            return
        axis = list(self.axes.values())[len(prefix)]
        padding = (0.0,) * (len(self) - len(prefix))
        if not self._is_active(axis, self.decode(prefix + padding)):
            yield from self._every_point((*prefix, axis.inactive))
            return
        for value in axis.values():
            yield from self._every_point((*prefix, axis.coordinate(value)))

    def _is_active(self, axis: Axis, params: Mapping[str, Any]) -> bool:
        return all(
            parent in params and self.axes[parent].same(params[parent], needed)
            for parent, needed in axis.when.items()
        )
