"""A study's trials, as models and acquisitions see them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from botorch.models import ModelListGP


@dataclass(frozen=True, kw_only=True)
class Observations:
    """The trials of a study so far, as float64 tensors.

    Outcomes are standardised, since BoTorch's tolerances are absolute. The objectives come first,
    signed so that more is better.

    Example:
        >>> class Far(Acquisition):
        ...     def scorer(self, observations):
        ...         return lambda candidates: torch.cdist(candidates, observations.points).amin(-1)
        >>> study = Study({"x": Float(0, 1)}, {"loss": "min"}, acquisition=Far())
    """

    points: Tensor  # (trials, parameters), in the unit cube
    outcomes: Tensor  # (trials, outcomes)
    pending: Tensor  # (asked but not told, parameters)
    reference: Tensor  # (objectives,): hypervolume is measured from here
    constraints: list[Callable[[Tensor], Tensor]]  # (..., outcomes) -> (...), at most 0 where met
    fit: Callable[[], "ModelListGP"]  # a Gaussian process for each outcome

    @property
    def objectives(self) -> int:
        """The number of objectives."""
        return len(self.reference)

    def feasible(self, outcomes: Tensor) -> Tensor:
        """Returns a (...) mask of the (..., outcomes) rows that meet every constraint."""
        met = torch.ones(outcomes.shape[:-1], dtype=torch.bool)
        for constraint in self.constraints:
            met &= constraint(outcomes) <= 0
        return met
