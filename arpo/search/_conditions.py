"""Which parameters exist at a point, for many points at once."""

from collections.abc import Mapping

import torch
from torch import Tensor

from arpo.search._axes import Axis


class Conditions:
    """The `when` of every parameter, as the coordinates that other parameters must have."""

    def __init__(self, axes: Mapping[str, Axis]) -> None:
        names = list(axes)
        # For each parameter, the (column, coordinate) pairs that it and its ancestors need.
        needs: dict[str, list[tuple[int, float]]] = {}
        for name, axis in axes.items():
            needs[name] = []
            for parent, value in axis.when.items():
                coordinate = axes[parent].coordinate(axes[parent].read(value))
                needs[name] += [*needs[parent], (names.index(parent), coordinate)]
        conditions = sorted({pair for pairs in needs.values() for pair in pairs})
        self._columns = torch.tensor([column for column, _ in conditions], dtype=torch.long)
        self._coordinates = torch.tensor([unit for _, unit in conditions], dtype=torch.float64)
        is_needed = [[pair in needs[name] for pair in conditions] for name in names]
        self._needs = torch.tensor(is_needed, dtype=torch.float64).T  # (conditions, parameters)

    def active(self, points: Tensor) -> Tensor:
        """Returns a mask of the parameters that exist at each of the (..., parameters) points."""
        unmet = points.detach().index_select(-1, self._columns) != self._coordinates
        return unmet.double() @ self._needs == 0
