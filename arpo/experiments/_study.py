"""The study behind a search, kept in the run folder."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from arpo.errors import InputError, TrainingError, TrainingWarning, notify
from arpo.experiments._strategies import OBJECTIVES, Plan
from arpo.experiments._trials import Request, RunAll
from arpo.runs import FULL, SHORT, TRIALS, RunFolder, trial_file
from arpo.search import Choice, Float, Study, Trial
from arpo.training import Outcome

_OPENING_TRIALS = 2  # the default strategy, and no perturbation


@dataclass
class StrategyStudy:
    """Saves each trial as it ends, and picks up after the last one that was saved.

    Attributes:
        first: The plans to try first: the default, no perturbation, and then any others.
        share: Below 1, trials are short, and only the best `finalists` are then trained in full.
        weights: For choosing from the front. Without any, its knee is chosen.
        limits: The worst acceptable value of any objective.
    """

    folder: RunFolder
    space: dict[str, Float | Choice]
    build_study: Callable[[Mapping[str, Float | Choice]], Study]
    first: Sequence[Plan]
    trials: int
    share: float
    finalists: int
    weights: Mapping[str, float]
    limits: Mapping[str, float]

    def __post_init__(self) -> None:
        self._open_study()

    def run(self, run_all: RunAll) -> None:
        for count in (min(_OPENING_TRIALS, self.trials), self.trials):
            for request, result in run_all(self._requests_up_to(count)):
                self._keep(request, result)
                if isinstance(result, Outcome):
                    self.study.tell(self.study.trials[request.number], result.record["scores"])
                else:
                    self.study.tell(self.study.trials[request.number], error=result)
                self.folder.write_json(TRIALS, self.study.state_dict())
            self._open_study()
        if not self.study.pareto_front():
            raise TrainingError(f"Every trial failed. The last: {self.study.trials[-1].error}")
        for request, result in run_all(self._final_requests()):
            self._keep(request, result)
        if not self._full_scores():
            raise TrainingError("Every finalist failed in its full training.")

    def choose(self) -> int:
        """Returns the number of the best full trial, judged by the surrogate's posterior mean."""
        pooled, numbers = self._pooled(self._full_scores())
        return numbers[self._best(pooled, list(numbers)).number]

    def summary(self) -> dict[str, Any]:
        """Returns what a report shows of the search."""
        full = self._full_scores()
        pooled, numbers = self._pooled(full)
        expected = {
            numbers[number]: values
            for number, values in pooled.posterior().items()
            if number in numbers
        }
        records = [
            self._record(trial.number, kind)
            for trial in self.study.trials
            for kind in (FULL, SHORT)
            if self._has(trial.number, kind)
        ]
        shared_work = max(record.get("shared_work", 0) for record in records)
        return {
            "trials": [
                {
                    "number": trial.number,
                    "strategy": asdict(Plan.from_params(trial.params)),
                    "scores": trial.values,
                    "full_scores": full.get(trial.number),
                    "expected": expected.get(trial.number),
                    "error": trial.error,
                }
                for trial in self.study.trials
            ],
            "front": [trial.number for trial in self.study.pareto_front()],
            "hypervolumes": self.study.hypervolumes(),
            "effects": self.study.effects(),
            "work": sum(record["work"] for record in records) + shared_work,
        }

    def _open_study(self) -> None:
        """Builds the study from the folder.

        Once the clean training is done, theta's range ends where the gate would stay shut.
        """
        trials = self.folder.read_json(TRIALS)["trials"] if self.folder.has(TRIALS) else []
        known = [
            self._record(number, FULL)["highest_theta"]
            for number in range(_OPENING_TRIALS)
            if self._has(number, FULL)
        ]
        highest = [theta for theta in known if theta is not None]
        if highest:
            tried = [self.first[0].theta, *(trial["params"]["theta"] for trial in trials)]
            self.space = self.space | {"theta": Float(0, max(0.01, *highest, *filter(None, tried)))}
        self.study = self.build_study(self.space)
        self.study.load_state_dict({"trials": trials, "queue": []})
        for plan in self.first:
            with contextlib.suppress(InputError):  # an earlier run's, and outside this space
                self.study.enqueue(plan.as_params(self.space))

    def _requests_up_to(self, count: int) -> Iterator[Request]:
        share = self.share if self.trials > self.finalists + 1 else 1.0
        for trial in [trial for trial in self.study.trials if trial.pending]:
            yield self._request(trial, share)
        while len(self.study.trials) < count:
            yield self._request(self.study.ask(), share)

    def _final_requests(self) -> list[Request]:
        full = self._full_scores()
        if all(trial.number in full for trial in self.study.trials if trial.values):
            return []
        ranked = [self._best(self.study, None), *self.study.shortlist(self.finalists + 1)]
        # One that never perturbed is trained in full already, and takes no finalist's place.
        short = {trial.number: trial for trial in ranked if self._has(trial.number, SHORT)}
        return [
            self._request(trial, 1.0, ", in full")
            for number, trial in list(short.items())[: self.finalists]
            if number not in full
        ]

    def _best(self, study: Study, among: list[int] | None) -> Trial:
        try:
            return study.best(self.weights, limits=self.limits, posterior=True, among=among)
        except InputError:
            notify(
                f"No trial is within search.limits, {dict(self.limits)}, so they are ignored.",
                TrainingWarning,
            )
            return study.best(self.weights, posterior=True, among=among)

    def _pooled(self, full: Mapping[int, Mapping[str, float]]) -> tuple[Study, dict[int, int]]:
        """Builds one study of the short and the full scores.

        Returns it, and a map from the numbers of its full trials to their numbers in the search.
        """
        pooled = Study({**self.space, "full": Choice([False, True])}, OBJECTIVES, self.study.seed)
        for trial in self.study.trials:
            if trial.values and self._has(trial.number, SHORT):
                pooled.add(trial.params | {"full": False}, trial.values)
        numbers = {}
        for number, scores in full.items():
            added = pooled.add(self.study.trials[number].params | {"full": True}, scores)
            numbers[added.number] = number
        return pooled, numbers

    def _full_scores(self) -> dict[int, dict[str, float]]:
        return {
            trial.number: self._record(trial.number, FULL)["scores"]
            for trial in self.study.trials
            if trial.values and self._has(trial.number, FULL)
        }

    def _has(self, number: int, kind: str) -> bool:
        return self.folder.has(trial_file(number, kind))

    def _record(self, number: int, kind: str) -> dict[str, Any]:
        return self.folder.read_json(trial_file(number, kind))

    def _request(self, trial: Trial, share: float, note: str = "") -> Request:
        stage = f"Trial {trial.number + 1} of {self.trials}{note}"
        return Request(trial.number, Plan.from_params(trial.params), share, stage)

    def _keep(self, request: Request, result: Outcome | Exception) -> None:
        if isinstance(result, Outcome):
            result.write(self.folder, request.number)
        else:
            notify(f"{request.name} failed: {result}", TrainingWarning)
