"""The counts of neighbours that KSG and its conditional form are made of."""

import torch
from torch import Tensor

from arpo import kernels
from arpo.estimators import _inputs

# Unequal labels are set at least this far apart, which is beyond any distance between features.
_LABEL_GAP = 2.0**100


class Neighbourhoods:
    """A ball around each row, in the maximum norm over all the variables.

    It reaches to the row's `neighbours`-th neighbour, or its last if a rare label offers fewer.
    Unequal labels are never neighbours. Variables are (..., n, d), and not all of them are labels.
    """

    def __init__(self, *variables: Tensor, neighbours: int) -> None:
        is_float64 = any(variable.dtype == torch.float64 for variable in variables)
        self._dtype = torch.float64 if is_float64 else torch.float32
        self._points = self._joined(variables)
        k = min(neighbours + 1, self._points.shape[-2])  # each row is its own nearest neighbour
        self._nearest = kernels.nearest_neighbours(self._points, k=k, metric="chebyshev").distances
        is_neighbour = self._nearest < _LABEL_GAP
        self.is_alone = is_neighbour.sum(-1) < 2
        reach = self._nearest.where(is_neighbour, 0).amax(-1)
        self._is_tied = reach == 0
        self._radius = reach.clamp_min(torch.finfo(self._dtype).tiny)

    def digamma_of_count(self, *variables: Tensor) -> Tensor:
        """Returns digamma of the (..., n) numbers of rows within each ball in these variables."""
        points = self._joined(variables)
        counts = kernels.count_neighbours(points, radius=self._radius, metric="chebyshev")
        return kernels.in_float64(counts).digamma()

    def digamma_of_joint_count(self) -> Tensor:
        """Returns `digamma_of_count` in all the variables."""
        # The nearest rows are all that a ball holds, unless they tie with its centre. A radius of 0
        # costs next to nothing to count in.
        tie_radius = self._radius.where(self._is_tied, 0)
        ties = kernels.count_neighbours(self._points, radius=tie_radius, metric="chebyshev")
        among_nearest = (self._nearest < self._radius[..., None]).sum(-1)
        return kernels.in_float64(ties.where(self._is_tied, among_nearest)).digamma()

    def _joined(self, variables: tuple[Tensor, ...]) -> Tensor:
        columns = []
        for variable in variables:
            if _inputs.is_labels(variable):
                columns.append(kernels.label_coordinates(variable).to(self._dtype) * _LABEL_GAP)
            else:
                columns.append(variable.to(self._dtype))
        return torch.cat(columns, -1)
