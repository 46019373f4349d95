"""The ask-and-tell loop."""

import copy
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from torch import Tensor

from arpo.errors import require, unknown
from arpo.search import _results
from arpo.search._acquisition import Acquisition, read_acquisition
from arpo.search._history import History
from arpo.search._model import KERNELS, ModelCache
from arpo.search._outcomes import Bounds, Outcomes
from arpo.search._parameters import Parameter
from arpo.search._space import Params, Space
from arpo.search._storage import Storage
from arpo.search._suggest import REFERENCE_RULES, suggest
from arpo.search._trial import Trial


class Study:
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
        if constraints is None:
            constraints = {}
        if noise is None:
            noise = {}
        self._outcomes = Outcomes(objectives, constraints)
        self._space = Space(space)
        if not kernel:
            kernel = self._default_kernel()
        require(kernel in KERNELS, unknown("kernel", kernel, KERNELS))
        self._models = ModelCache(
            noise=self._outcomes.noise(noise),
            space=self._space,
            kernel=kernel,
        )
        require(initial >= 0, f"initial must be at least 0, got {initial}.")
        self._acquisition = read_acquisition(acquisition)
        self._reference = self._read_reference(reference)
        self.objectives = dict(objectives)
        self.seed = seed
        self.initial = initial

        self.trials: list[Trial] = []
        self._queue: list[Params] = []
        self._interrupted: list[int] = []  # the numbers of trials to hand out again
        self._storage: Storage | None = None
        if storage is not None:
            definition = {
                "space": self._space.describe(),
                "objectives": self.objectives,
                "constraints": {name: list(ends) for name, ends in constraints.items()},
            }
            self._resume(Storage(storage, definition))

    def enqueue(self, params: Mapping[str, Any]) -> None:
        """Queues a point of your own for `ask` to return, unless it has been tried by then."""
        self._queue.append(self._space.read(params))
        self._save()

    def add(self, params: Mapping[str, Any], values: Mapping[str, float]) -> Trial:
        """Records a point that you have scored already. It may repeat an earlier one."""
        trial = Trial(len(self.trials), self._space.read(params))
        self._record_scores(trial, values)
        self.trials.append(trial)
        self._save()
        return trial

    def ask(self) -> Trial:
        """Returns the next point to try.

        For a batch, ask again: the study keeps away from the points that are not yet told. Raises
        `SearchExhaustedError` once a finite space has run out.
        """
        while self._interrupted:
            trial = self.trials[self._interrupted.pop(0)]
            if trial.pending:
                return trial
        trial = Trial(len(self.trials), self._next_params())
        self.trials.append(trial)
        self._save()
        return trial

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
            trial.values = None
            # An exception may have no message.
            trial.error = str(error) if str(error) else repr(error)
        else:
            self._record_scores(trial, values)
        self.trials[trial.number] = trial
        self._save()

    def pareto_front(self) -> list[Trial]:
        """Returns the feasible trials that no other matches on every objective and beats on one."""
        return _results.pareto_front(self._history())

    def posterior(self) -> dict[int, dict[str, float]]:
        """Returns the model's mean of each outcome for each scored trial, by trial number.

        These are less flattered by noise than the scores. With under five trials, or if the model
        cannot be fitted, they are the scores.
        """
        return _results.posterior(self._history())

    def best(
        self,
        weights: Mapping[str, float] | None = None,
        *,
        limits: Mapping[str, float] | None = None,
        posterior: bool = False,
        among: Iterable[int] | None = None,
    ) -> Trial:
        """Returns the knee of the front: its trial nearest to the best of every objective.

        Each objective is scaled by its range over all the scored trials, as its range over the
        front may be only noise.

        Args:
            weights: Take the best weighted sum instead. Weights are in the objectives' own units,
                and count against those that are minimised.
            limits: The worst acceptable value of some objectives.
            posterior: Judge by `posterior()` rather than by the scores.
            among: The numbers of the trials to choose from.
        """
        return _results.best(
            self._history(), weights, limits=limits, by_posterior=posterior, among=among
        )

    def shortlist(self, count: int) -> list[Trial]:
        """Returns up to `count` trials that span the front, as `posterior()` judges it.

        The knee is first, and each next one adds the most hypervolume to those before it.
        """
        return _results.shortlist(self._history(), count)

    def hypervolumes(self, reference: Mapping[str, float] | None = None) -> list[float]:
        """Returns the hypervolume of the feasible scores after each trial, from one fixed point.

        By default that is the worst of all trials, less a tenth of each range.
        """
        return _results.hypervolumes(self._history(), reference)

    def effects(self) -> dict[str, dict[str, float]]:
        """Returns the model's mean change in each outcome when a `Choice([False, True])` is on.

        The mean is over every other parameter, including those that the switch activates. With
        under five trials, or if the model cannot be fitted, the result is empty.
        """
        return _results.effects(self._history())

    def state_dict(self) -> dict[str, Any]:
        """Returns the trials and the queue. JSON can hold them, if it can hold the choices."""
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
                self._record_scores(trial, trial.values)
        self._queue = [self._space.read(params) for params in state["queue"]]
        self.trials = trials
        self._interrupted = []
        self._save()

    def _default_kernel(self) -> str:
        # One objective over numbers alone is about finding a peak, where parameters act together.
        if len(self._outcomes.objectives) == 1 and not self._space.categorical:
            return "matern-hamming"
        return "additive"

    def _read_reference(self, reference: str | Mapping[str, float]) -> str | Tensor:
        if not isinstance(reference, str):
            return self._outcomes.reference(reference)
        require(reference in REFERENCE_RULES, unknown("reference", reference, REFERENCE_RULES))
        return reference

    def _history(self) -> History:
        return History(self.trials, self._space, self._outcomes, self._models)

    def _next_params(self) -> Params:
        """Returns the first queued point that is still untried, or else a suggestion."""
        tried = {self._space.encode(trial.params) for trial in self.trials}
        self._queue = [params for params in self._queue if self._space.encode(params) not in tried]
        if self._queue:
            return self._queue.pop(0)
        point = suggest(
            self._history(),
            tried,
            acquisition=self._acquisition,
            reference=self._reference,
            initial=self.initial,
            seed=self.seed,
        )
        return self._space.decode(point)

    def _record_scores(self, trial: Trial, values: Mapping[str, float]) -> None:
        """Gives the trial its values, or an error if any of them is not finite."""
        scores = self._outcomes.read(values)
        faults = [
            f"{name} is {score}" for name, score in scores.items() if not math.isfinite(score)
        ]
        if faults:
            trial.values = None
            trial.error = ", ".join(faults)
        else:
            trial.values = scores
            trial.error = None

    def _resume(self, storage: Storage) -> None:
        storage.restore(self.load_state_dict)
        # The process that asked for these has gone, so `ask` hands them out again.
        self._interrupted = [trial.number for trial in self.trials if trial.pending]
        self._storage = storage

    def _save(self) -> None:
        if self._storage is not None:
            self._storage.save(self.state_dict())
