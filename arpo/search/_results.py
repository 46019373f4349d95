"""Reading a study: its front, its best trials, and what its model has learned."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from arpo.errors import FallbackWarning, InputError, notify, require, unknown
from arpo.search import _pareto
from arpo.search._model import KERNELS, Model
from arpo.search._outcomes import Outcomes, Values
from arpo.search._space import Space
from arpo.search._trial import Trial

# With fewer scored trials, a model's opinion is mostly its prior.
_FEWEST_FOR_A_POSTERIOR = 5


class Results:
    """The half of `Study` that changes no trial."""

    def __init__(
        self, space: Space, outcomes: Outcomes, *, noise: Mapping[str, float], kernel: str | None
    ) -> None:
        # One objective over numbers alone is about finding a peak, where parameters act together.
        is_peak = len(outcomes.objectives) == 1 and not space.categorical
        kernel = kernel or ("matern-hamming" if is_peak else "additive")
        require(kernel in KERNELS, unknown("kernel", kernel, KERNELS))
        self.trials: list[Trial] = []
        self._space, self._outcomes = space, outcomes
        self._noise, self._kernel = outcomes.noise(noise), kernel
        self._last_model: Model | None = None

    def pareto_front(self) -> list[Trial]:
        """The feasible trials that no other matches on every objective and beats on one."""
        scored, rows = self._scored()
        feasible = self._outcomes.feasible(rows)
        return [scored[index] for index in self._front(rows, feasible)]

    def posterior(self) -> dict[int, dict[str, float]]:
        """The model's mean of each outcome for each scored trial, by number.

        These are less flattered by noise than the scores. With under five trials, or if the model
        cannot be fitted, they are the scores.
        """
        scored, rows = self._scored(posterior=True)
        return {t.number: self._outcomes.from_row(row) for t, row in zip(scored, rows, strict=True)}

    def best(
        self,
        weights: Mapping[str, float] | None = None,
        *,
        limits: Mapping[str, float] | None = None,
        posterior: bool = False,
        among: Iterable[int] | None = None,
    ) -> Trial:
        """The knee of the front: its trial nearest to the best of every objective.

        Each objective is scaled by its range over all the scored trials, as its range over the
        front may be only noise.

        Args:
            weights: Take the best weighted sum instead. Weights are in the objectives' own units,
                and count against those that are minimised.
            limits: The worst acceptable value of some objectives.
            posterior: Judge by `posterior()` rather than by the scores.
            among: The numbers of the trials to choose from.
        """
        scored, rows = self._scored(posterior=posterior)
        require(len(scored) > 0, "No trial has succeeded yet.")
        allowed = self._outcomes.feasible(rows)
        require(bool(allowed.any()), "No trial meets the study's constraints.")
        if among is not None:
            numbers = list(among)
            for number in numbers:
                require(number in range(len(self.trials)), f"There is no trial {number!r}.")
            allowed &= torch.tensor([trial.number in numbers for trial in scored])
            require(bool(allowed.any()), f"None of the trials {numbers} is scored and feasible.")
        gains = self._outcomes.gains(rows)
        within = allowed & (gains >= self._outcomes.floor(limits or {})).all(-1)
        if limits and not within.any():
            reached = self._outcomes.from_row(rows[allowed].amax(0))
            each = ", ".join(f"{name} {reached[name]:.4g}" for name in limits)
            raise InputError(f"No trial meets the limits {limits}. The best of each: {each}.")
        front = self._front(rows, within)
        if weights:
            sums = gains[front] @ self._outcomes.by_objective(weights, default=0.0)
            return scored[front[int(sums.argmax())]]
        return scored[front[_pareto.knee(gains[front], _pareto.ranges(self._gains()))]]

    def shortlist(self, count: int) -> list[Trial]:
        """Up to `count` trials that span the front by `posterior()`.

        The knee is first, and each next one adds the most hypervolume to those before it.
        """
        require(count >= 1, f"count must be at least 1, got {count}.")
        scored, rows = self._scored(posterior=True)
        front = self._front(rows, self._outcomes.feasible(rows))
        if not front:
            return []
        gains = self._outcomes.gains(rows)
        knee = _pareto.knee(gains[front], _pareto.ranges(self._gains()))
        cover = _pareto.greedy_cover(
            gains[front], _pareto.below_worst(gains), first=knee, count=count
        )
        return [scored[front[index]] for index in cover]

    def hypervolumes(self, reference: Mapping[str, float] | None = None) -> list[float]:
        """The hypervolume of the feasible scores after each trial, from one fixed point.

        By default that is the worst of all trials, less a tenth of each range.
        """
        scored, rows = self._scored()
        point = None if reference is None else self._outcomes.reference(reference)
        if not scored:
            return [0.0] * len(self.trials)
        gains, feasible = self._outcomes.gains(rows), self._outcomes.feasible(rows)
        point = _pareto.below_worst(gains) if point is None else point
        numbers = torch.tensor([trial.number for trial in scored])
        volumes = [
            _pareto.hypervolume(gains[feasible & (numbers <= trial.number)], point)
            for trial in self.trials
        ]
        # Rounding must not make the curve fall.
        return torch.tensor(volumes, dtype=torch.float64).cummax(0).values.tolist()

    def effects(self) -> dict[str, dict[str, float]]:
        """For each `Choice([False, True])`, the model's mean change of each outcome when it is on.

        The mean is over every other parameter, its conditional ones too. With under five trials,
        or if the model cannot be fitted, there are none.
        """
        effects: dict[str, Values] = {}
        for name in self._space.switches():
            means = self._predict(torch.cat(self._space.off_and_on(name)))
            if means is None:
                return {}
            off, on = means.chunk(2)
            effects[name] = self._outcomes.from_row((on - off).mean(0))
        return effects

    def _scored(self, *, posterior: bool = False) -> tuple[list[Trial], Tensor]:
        """The trials that have values, and a row for each."""
        scored = [trial for trial in self.trials if trial.values]
        if posterior and (means := self._predict(self._points(scored))) is not None:
            return scored, means
        return scored, self._outcomes.to_rows(trial.values for trial in scored if trial.values)

    def _gains(self) -> Tensor:
        return self._outcomes.gains(self._scored()[1])

    def _front(self, rows: Tensor, allowed: Tensor) -> list[int]:
        indices = allowed.nonzero()[:, 0]
        return indices[_pareto.non_dominated(self._outcomes.gains(rows[indices]))].tolist()

    def _points(self, trials: Iterable[Trial]) -> Tensor:
        return self._space.stack([self._space.encode(trial.params) for trial in trials])

    def _model(self, points: Tensor, rows: Tensor, pessimistic: int = 0) -> Model:
        """The last model is kept, so that a batch or a report costs one fit."""
        last = self._last_model
        same = last and last.points.equal(points) and last.rows.equal(rows)
        if last is None or not same or last.pessimistic != pessimistic:
            last = self._last_model = Model(
                points,
                rows,
                noise=self._noise,
                categorical=self._space.categorical,
                kernel=self._kernel,
                pessimistic=pessimistic,
            )
        return last

    def _predict(self, points: Tensor) -> Tensor | None:
        scored, rows = self._scored()
        if len(scored) < _FEWEST_FOR_A_POSTERIOR:
            return None
        try:
            return self._model(self._points(scored), rows).mean(points)
        except ImportError:
            raise
        except Exception as error:  # BoTorch's and GPyTorch's failures share no base class
            notify(
                f"The model failed, so only the observed scores are used: {error!r}",
                FallbackWarning,
            )
            return None
