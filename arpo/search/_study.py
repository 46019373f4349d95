"""The ask-and-tell loop."""

import copy
import math
import os
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from arpo.errors import FallbackWarning, SearchExhaustedError, notify, require, unknown
from arpo.search import _pareto
from arpo.search._acquisition import Acquisition, Scorer, acquisitions
from arpo.search._design import first_points
from arpo.search._maximise import maximise
from arpo.search._observations import Observations, isolated
from arpo.search._outcomes import Bounds, Outcomes
from arpo.search._results import Results
from arpo.search._space import Parameter, Params, Point, Space
from arpo.search._storage import Storage
from arpo.search._trial import Trial

_REFERENCE_RULES = ("alternating", "worst", "nadir", "percentile")
_FRESH_CANDIDATES = 128


class Study(Results):
    """Suggests points, and learns from their scores. It never suggests a point twice.

    A suggestion depends only on these arguments and the trials so far.

    Args:
        space: A `Float`, `Int` or `Choice` for each name.
        objectives: "max" or "min" for each of one to four names.
        seed: For every random choice.
        acquisition: A name from `acquisitions`, or an `Acquisition`.
        initial: This many trials, your own included, come before the first model is fitted.
        constraints: (low, high) for an objective, or for another outcome that you then also tell.
            None is no bound.
        noise: The standard deviation of an outcome's noise, where you know it.
        kernel: "matern" or "rbf" for the numbers, and "hamming" or "delta" for the choices, as in
            "matern-hamming". "additive" is that one, plus a term for each parameter alone. It is
            the default, unless there is one objective and no choice.
        reference: Where the acquisition measures hypervolume from: a value for each objective, or
            a rule. "worst" and "nadir" lie a tenth of each range below the worst of all trials and
            of the front. "alternating" is "worst", but for every third trial, where it is the
            median. "percentile" is Eq. 16.
        storage: A JSON file that is rewritten at every change. If it exists, the study resumes.

    Example:
        >>> study = Study({"x": Float(0, 1)}, objectives={"gain": "max", "cost": "min"}, seed=0)
        >>> for _ in range(3):
        ...     trial = study.ask()
        ...     _ = study.tell(trial, {"gain": trial.params["x"], "cost": trial.params["x"]})
        >>> len(study.pareto_front())
        3
    """

    def __init__(
        self,
        space: Mapping[str, Parameter],
        objectives: Mapping[str, str],
        seed: int = 0,
        *,
        acquisition: str | Acquisition = "ehvi",
        initial: int = 5,
        constraints: Mapping[str, Bounds] | None = None,
        noise: Mapping[str, float] | None = None,
        kernel: str | None = None,
        reference: str | Mapping[str, float] = "alternating",
        storage: str | os.PathLike[str] | None = None,
    ) -> None:
        constraints = constraints or {}
        outcomes = Outcomes(objectives, constraints)
        super().__init__(Space(space), outcomes, noise=noise or {}, kernel=kernel)
        require(initial >= 0, f"initial must be at least 0, got {initial}.")
        self.objectives, self.seed, self.initial = dict(objectives), seed, initial
        self._acquisition = (
            acquisitions.create(acquisition) if isinstance(acquisition, str) else acquisition
        )
        if isinstance(reference, str):
            require(
                reference in _REFERENCE_RULES, unknown("reference", reference, _REFERENCE_RULES)
            )
        self._reference = reference if isinstance(reference, str) else outcomes.reference(reference)
        self._queue: list[Params] = []
        self._interrupted: list[int] = []
        self._storage: Storage | None = None
        if storage is not None:
            bounds = {name: list(ends) for name, ends in constraints.items()}
            self._resume(
                Storage(
                    storage,
                    {
                        "space": self._space.describe(),
                        "objectives": self.objectives,
                        "constraints": bounds,
                    },
                )
            )

    def enqueue(self, params: Mapping[str, Any]) -> None:
        """Has a point of your own tried next, unless it has been already."""
        self._queue.append(self._space.read(params))
        self._save()

    def add(self, params: Mapping[str, Any], values: Mapping[str, float]) -> Trial:
        """Records a point that you have scored already. It may repeat an earlier one."""
        trial = Trial(len(self.trials), self._space.read(params))
        self._score(trial, values)
        self.trials.append(trial)
        self._save()
        return trial

    def ask(self) -> Trial:
        """The next point to try. For a batch, ask again: it keeps away from those not yet told.

        Raises `SearchExhaustedError` once a finite space has run out.
        """
        while self._interrupted:
            if (trial := self.trials[self._interrupted.pop(0)]).pending:
                return trial
        tried = {self._space.encode(trial.params) for trial in self.trials}
        self._queue = [params for params in self._queue if self._space.encode(params) not in tried]
        params = self._queue.pop(0) if self._queue else self._space.decode(self._suggest(tried))
        self.trials.append(Trial(len(self.trials), params))
        self._save()
        return self.trials[-1]

    def tell(
        self, trial: Trial, values: Mapping[str, float] | None = None, *, error: object = None
    ) -> None:
        """Records a trial's scores, or why it has none. A NaN or infinite score fails the trial."""
        require(isinstance(trial, Trial), f"Tell the Trial that ask() gave, got {trial!r}.")
        require(
            trial.number < len(self.trials) and trial.params == self.trials[trial.number].params,
            f"Trial {trial.number} was not asked of this study, or was changed.",
        )
        require(self.trials[trial.number].pending, f"Trial {trial.number} was told already.")
        require((values is None) != (error is None), "Tell either the values or an error.")
        if values is None:
            trial.values, trial.error = None, str(error) or repr(error)
        else:
            self._score(trial, values)
        self.trials[trial.number] = trial
        self._save()

    def state_dict(self) -> dict[str, Any]:
        """The trials and the queue, as JSON can hold them if it can hold the choices."""
        return {
            "trials": [asdict(trial) for trial in self.trials],
            "queue": copy.deepcopy(self._queue),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        trials = [Trial(**copy.deepcopy(fields)) for fields in state["trials"]]
        for number, trial in enumerate(trials):
            require(trial.number == number, f"Expected trial {number}, got {trial.number!r}.")
            trial.params = self._space.read(trial.params)
            if trial.values is not None:
                self._score(trial, trial.values)
        self._queue = [self._space.read(params) for params in state["queue"]]
        self.trials, self._interrupted = trials, []
        self._save()

    def _resume(self, storage: Storage) -> None:
        storage.restore(self.load_state_dict)
        # Whoever held these has gone, so `ask` hands them out again.
        self._interrupted = [trial.number for trial in self.trials if trial.pending]
        self._storage = storage

    def _save(self) -> None:
        if self._storage is not None:
            self._storage.save(self.state_dict())

    def _score(self, trial: Trial, values: Mapping[str, float]) -> None:
        scores = self._outcomes.read(values)
        faults = [f"{name} is {v}" for name, v in scores.items() if not math.isfinite(v)]
        trial.values, trial.error = (None, ", ".join(faults)) if faults else (scores, None)

    def _suggest(self, tried: set[Point]) -> Point:
        fresh = self._space.untried(tried, count=_FRESH_CANDIDATES, seed=self.seed)
        if not fresh:
            raise SearchExhaustedError(f"All {len(tried)} points of the space have been tried.")
        scored, _ = self._scored()
        starting = len(self.trials) < self.initial
        if starting and self._acquisition.learns:
            design = first_points(self._space, count=self.initial, seed=self.seed)
            return next((point for point in design if point not in tried), fresh[0])
        if starting or len(scored) < 2:
            return fresh[0]
        try:
            with isolated(seed=self.seed * 1_000_003 + len(self.trials)):
                scorer = self._acquisition.scorer(self._observations())
                if scorer is None:
                    return fresh[0]
                front = self._points(self.pareto_front() or scored)
                scorer = self._away_from_failures(scorer)
                return maximise(scorer, self._space, fresh=fresh, front=front, tried=tried)
        except (ImportError, NotImplementedError):
            raise
        except Exception as error:  # BoTorch's and GPyTorch's failures share no base class
            notify(
                f"The model failed on trial {len(self.trials)}, so it takes a Sobol point: "
                f"{error!r}",
                FallbackWarning,
            )
            return fresh[0]

    def _away_from_failures(self, scorer: Scorer) -> Scorer:
        """Rules out what is nearer to a failed trial than to any scored one.

        To give it the worst scores instead would bend the whole model for one chance crash.
        """
        failed = self._points(trial for trial in self.trials if trial.error is not None)
        scored = self._points(self._scored()[0])

        def score(candidates: Tensor) -> Tensor:
            to_failed, to_scored = (
                torch.cdist(candidates, own).amin(1) for own in (failed, scored)
            )
            return scorer(candidates).masked_fill(to_failed < to_scored, -math.inf)

        return score if len(failed) else scorer

    def _observations(self) -> Observations:
        scored, rows = self._scored()
        model = self._model(self._points(scored), rows, pessimistic=len(self.objectives))
        return Observations(
            points=model.points,
            outcomes=model.standardise(model.rows),
            pending=self._points(trial for trial in self.trials if trial.pending),
            reference=model.standardise(self._reference_point(rows)),
            constraints=model.constraints(self._outcomes.lower, self._outcomes.upper),
            fit=lambda: model.processes,
        )

    def _reference_point(self, rows: Tensor) -> Tensor:
        if isinstance(self._reference, Tensor):
            return self._reference
        gains, feasible = self._outcomes.gains(rows), self._outcomes.feasible(rows)
        # From the worst, the front's ends hold most of the volume, and its middle is neglected.
        if self._reference == "alternating" and len(self.trials) % 3 == 0 and feasible.any():
            return _pareto.at_median(gains[feasible])
        if self._reference == "percentile":
            return _pareto.lowest_percentile(gains, start=self.initial)
        return (_pareto.below_nadir if self._reference == "nadir" else _pareto.below_worst)(gains)
