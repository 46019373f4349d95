"""The Gaussian processes of a study, with the scaling of their outcomes."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from arpo.search._isolation import isolated
from arpo.search._space import Space

if TYPE_CHECKING:
    from botorch.models import ModelListGP

KERNELS = ("additive", "matern-hamming", "matern-delta", "rbf-hamming", "rbf-delta")


class FitError(RuntimeError):
    """The Gaussian processes could not be fitted to the trials."""


class Model:
    """Standardises the outcomes of some points, and fits them once, when first needed.

    Args:
        points: (trials, parameters), in the unit cube.
        rows: (trials, outcomes), signed so that more is better.
        noise: (outcomes,) standard deviations, with NaN for one that is to be inferred.
        space: What the columns of `points` are.
        kernel: One of `KERNELS`.
        pessimistic: How many outcomes, from the first, are expected to be bad far from any trial.
    """

    def __init__(
        self,
        points: Tensor,
        rows: Tensor,
        *,
        noise: Tensor,
        space: Space,
        kernel: str,
        pessimistic: int,
    ) -> None:
        self.points = points
        self.rows = rows
        self.pessimistic = pessimistic
        self._noise = noise
        self._space = space
        self._kernel = kernel
        self._varies = rows.amax(0) > rows.amin(0)
        self._centre = torch.where(self._varies, rows.mean(0), rows[0])
        self._scale = torch.where(self._varies, rows.std(0), 1)

    def standardise(self, rows: Tensor) -> Tensor:
        """Returns rows of outcomes, or only their first columns, on the scale of the processes."""
        columns = rows.shape[-1]
        return (rows - self._centre[:columns]) / self._scale[:columns]

    def constraints(self, lower: Tensor, upper: Tensor) -> list[Callable[[Tensor], Tensor]]:
        """Returns a function for each finite bound. As BoTorch expects, it is at most 0 if met."""
        constraints: list[Callable[[Tensor], Tensor]] = []
        for sign, bounds in ((-1, lower), (1, upper)):
            for column, bound in enumerate(self.standardise(bounds)):
                if bound.isfinite():
                    excess = partial(_excess, column=column, bound=float(bound), sign=sign)
                    constraints.append(excess)
        return constraints

    @cached_property
    def processes(self) -> "ModelListGP":
        # BoTorch takes seconds to import, and a study of Sobol points never needs it.
        from arpo.search._surrogate import fit_surrogate

        try:
            with isolated(seed=0):
                return fit_surrogate(
                    self.points.clone(),
                    self.standardise(self.rows),
                    noise=self._noise / self._scale,
                    space=self._space,
                    kernel=self._kernel,
                    pessimistic=self.pessimistic,
                )
        except Exception as error:  # BoTorch's and GPyTorch's failures share no base class
            raise FitError(repr(error)) from error

    def mean(self, points: Tensor) -> Tensor:
        """Returns the posterior mean at the points, in the units of `rows`."""
        with isolated(seed=0), torch.no_grad():
            means = self.processes.posterior(points).mean
        return torch.where(self._varies, self._centre + self._scale * means, self._centre)


class ModelCache:
    """Builds a study's models, and keeps the last, so that a batch or a report costs one fit."""

    def __init__(self, *, noise: Tensor, space: Space, kernel: str) -> None:
        self._noise = noise
        self._space = space
        self._kernel = kernel
        self._last: Model | None = None

    def get(self, points: Tensor, rows: Tensor, *, pessimistic: int) -> Model:
        last = self._last
        if (
            last is not None
            and last.pessimistic == pessimistic
            and last.points.equal(points)
            and last.rows.equal(rows)
        ):
            return last
        self._last = Model(
            points,
            rows,
            noise=self._noise,
            space=self._space,
            kernel=self._kernel,
            pessimistic=pessimistic,
        )
        return self._last


def _excess(outcomes: Tensor, *, column: int, bound: float, sign: int) -> Tensor:
    return sign * (outcomes[..., column] - bound)
