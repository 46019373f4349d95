"""The ask-and-tell loop."""

import copy
import itertools
import math
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from arpo.errors import SearchExhaustedError, notify, require, unknown
from arpo.search import _pareto
from arpo.search._acquisition import Acquisition, Observations, Scorer, acquisitions
from arpo.search._space import Parameter, Space

Point = tuple[float, ...]
_CANDIDATES = 512
_REFINEMENTS = (0.2, 0.1, 0.03)


@dataclass
class Trial:
    """One point. It has `values` once told, or an `error` if it failed."""

    number: int
    params: dict[str, Any]
    values: dict[str, float] | None = None
    error: str | None = None


class Study:
    """Suggests points, and learns from their scores. It never suggests a point twice.

    A suggestion depends only on the seed and the trials so far.

    Args:
        space: A `Float`, `Int` or `Choice` for each name.
        objectives: "max" or "min" for each name.
        seed: For every random choice.
        acquisition: A name from `acquisitions`, or an `Acquisition`.
        initial: This many trials, those enqueued included, come before the first model is fitted.
    """

    def __init__(
        self,
        space: Mapping[str, Parameter],
        objectives: Mapping[str, str],
        seed: int = 0,
        *,
        acquisition: str | Acquisition = "qlognehvi",
        initial: int = 5,
    ) -> None:
        require(len(objectives) > 0, "A study needs at least one objective.")
        for direction in objectives.values():
            require(direction in ("max", "min"), unknown("direction", direction, ("max", "min")))
        self.objectives, self.seed, self.initial = dict(objectives), seed, initial
        self.trials: list[Trial] = []
        self._space = Space(space)
        self._acquisition = (
            acquisitions.create(acquisition) if isinstance(acquisition, str) else acquisition
        )
        self._queue: list[dict[str, Any]] = []

    def enqueue(self, params: Mapping[str, Any]) -> None:
        """Has a point of your own tried next, unless it has been already."""
        self._space.encode(params)
        self._queue.append(dict(params))

    def ask(self) -> Trial:
        """The next point to try. Raises `SearchExhaustedError` once a finite space has run out."""
        tried = {self._space.encode(trial.params) for trial in self.trials}
        self._queue = [params for params in self._queue if self._space.encode(params) not in tried]
        params = self._queue.pop(0) if self._queue else self._space.decode(self._suggest(tried))
        self.trials.append(Trial(len(self.trials), params))
        return self.trials[-1]

    def tell(
        self, trial: Trial, values: Mapping[str, float] | None = None, *, error: object = None
    ) -> None:
        """Records a trial's scores, or why it has none. A NaN or infinite score fails the trial."""
        require(
            trial in self.trials,
            f"Trial {trial.number} was not asked of this study, or was changed.",
        )
        require(
            trial.values is None and trial.error is None, f"Trial {trial.number} was told already."
        )
        require((values is None) != (error is None), "Tell either the values or an error.")
        if values is not None:
            require(
                set(values) == set(self.objectives),
                f"Expected values for {list(self.objectives)}, got {list(values)}.",
            )
            scores = {name: float(values[name]) for name in self.objectives}
            error = (
                ", ".join(f"{name} is {v}" for name, v in scores.items() if not math.isfinite(v))
                or None
            )
            trial.values = None if error else scores
        trial.error = None if error is None else str(error) or repr(error)
        self.trials[trial.number] = trial

    def pareto_front(self) -> list[Trial]:
        """The trials that no other matches on every objective and beats on one."""
        scored = self._scored()
        keep = _pareto.non_dominated(self._values(scored)).tolist()
        return [trial for trial, kept in zip(scored, keep, strict=True) if kept]

    def best(self, weights: Mapping[str, float] | None = None) -> Trial:
        """The knee of the front, or its best trial by a weighted sum of the objectives.

        Weights are in the objectives' own units, and count against those that are minimised.
        """
        front = self.pareto_front()
        require(len(front) > 0, "No trial has succeeded yet.")
        if not weights:
            return front[_pareto.knee(self._values(front))]
        for name in weights:
            require(name in self.objectives, unknown("objective", name, self.objectives))
        vector = torch.tensor(
            [weights.get(name, 0.0) for name in self.objectives], dtype=torch.float64
        )
        return front[int((self._values(front) @ vector).argmax())]

    def state_dict(self) -> dict[str, Any]:
        """The trials and the queue, as JSON can hold them if it can hold the choices."""
        return {
            "trials": [asdict(trial) for trial in self.trials],
            "queue": copy.deepcopy(self._queue),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        trials = [Trial(**copy.deepcopy(fields)) for fields in state["trials"]]
        for trial in trials:
            self._space.encode(trial.params)
        self.trials, self._queue = trials, copy.deepcopy(state["queue"])

    def _scored(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.values is not None]

    def _values(self, trials: list[Trial]) -> Tensor:
        signs = {
            name: 1 if direction == "max" else -1 for name, direction in self.objectives.items()
        }
        rows = [
            [sign * trial.values[name] for name, sign in signs.items()]
            for trial in trials
            if trial.values
        ]
        return torch.tensor(rows, dtype=torch.float64).view(-1, len(signs))

    def _points(self, trials: list[Trial]) -> Tensor:
        rows = [self._space.encode(trial.params) for trial in trials]
        return torch.tensor(rows, dtype=torch.float64).view(-1, len(self._space))

    def _suggest(self, tried: set[Point]) -> Point:
        sobol = torch.quasirandom.SobolEngine(len(self._space), scramble=True, seed=self.seed)
        drawn = self._space.snap(sobol.draw(len(tried) + _CANDIDATES, dtype=torch.float64))
        fresh = [point for point in dict.fromkeys(drawn) if point not in tried]
        if not fresh:
            fresh = list(
                itertools.islice(
                    (p for p in self._space.every_point() if p not in tried), _CANDIDATES
                )
            )
        if not fresh:
            raise SearchExhaustedError(f"All {len(tried)} points of the space have been tried.")
        if len(self.trials) < self.initial or len(self._scored()) < 2:
            return fresh[0]
        try:
            with (
                torch.random.fork_rng(devices=[]),
                torch.enable_grad(),
                warnings.catch_warnings(action="ignore"),
            ):
                generator = torch.default_generator.manual_seed(
                    self.seed * 1_000_003 + len(self.trials)
                )
                scorer = self._acquisition.scorer(self._observations())
                return (
                    fresh[0] if scorer is None else self._maximise(scorer, fresh, tried, generator)
                )
        except (ImportError, NotImplementedError):
            raise
        except Exception as error:  # BoTorch's and GPyTorch's failures share no base class
            notify(
                f"The model failed on trial {len(self.trials)}, so it takes a Sobol point: "
                f"{error!r}"
            )
            return fresh[0]

    def _observations(self) -> Observations:
        scored = self._scored()
        values = self._values(scored)
        # A failed trial stands in as the worst seen, or the search would return to its neighbours.
        failed = [trial for trial in self.trials if trial.error is not None]
        pending = [trial for trial in self.trials if trial.values is None and trial.error is None]
        return Observations(
            points=self._points(scored + failed),
            values=torch.cat([values, values.amin(0).expand(len(failed), -1)]),
            pending=self._points(pending),
            categorical=self._space.categorical,
            reference=_pareto.reference_point(values),
        )

    def _maximise(
        self, scorer: Scorer, fresh: list[Point], tried: set[Point], generator: torch.Generator
    ) -> Point:
        """Scores a spread of points, then ever closer neighbours of the best and of the front.

        Unlike gradient ascent, this treats every kind of parameter alike and can skip tried points.
        """
        scores: dict[Point, float] = {}

        def consider(points: list[Point]) -> list[Point]:
            if new := [
                point
                for point in dict.fromkeys(points)
                if point not in tried and point not in scores
            ]:
                values = scorer(torch.tensor(new, dtype=torch.float64)).nan_to_num(-math.inf)
                scores.update(zip(new, values.tolist(), strict=True))
            return sorted(scores, key=scores.__getitem__, reverse=True)

        def near(points: Tensor, spread: float) -> list[Point]:
            return self._space.snap(
                self._space.neighbours(points, _CANDIDATES // 4, spread, generator)
            )

        ranked = consider(fresh + near(self._points(self.pareto_front()), _REFINEMENTS[0]))
        for spread in _REFINEMENTS:
            ranked = consider(near(torch.tensor(ranked[:4], dtype=torch.float64), spread))
        return ranked[0]
