"""The study behind a search, kept in the run folder."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from arpo.errors import InputError, TrainingError, TrainingWarning, notify
from arpo.runs import FULL, SHORT, TRIALS, RunFolder, trial_file
from arpo.search import Choice, Float, Study, Trial
from arpo.training._strategies import OBJECTIVES, Outcome, Plan
from arpo.training._trials import Request, Results

RunAll = Callable[[Iterable[Request]], Results]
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
        """The best trial that was trained in full. A lucky score is shrunk towards the model's."""
        pooled, numbers = self._pooled(self._full_scores())
        return numbers[self._best(pooled, list(numbers)).number]

    def summary(self) -> dict[str, Any]:
        """What a report shows of the search."""
        full = self._full_scores()
        pooled, numbers = self._pooled(full)
        expected = {numbers[n]: values for n, values in pooled.posterior().items() if n in numbers}
        names = (trial_file(t.number, kind) for t in self.study.trials for kind in (FULL, SHORT))
        records = [self.folder.read_json(name) for name in names if self.folder.has(name)]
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
            "work": sum(own["work"] for own in records)
            + max(own.get("shared_work", 0) for own in records),
        }

    def _open_study(self) -> None:
        """Once the clean training is known, theta stops where the gate would stay shut."""
        trials = self.folder.read_json(TRIALS)["trials"] if self.folder.has(TRIALS) else []
        names = (trial_file(number, FULL) for number in range(_OPENING_TRIALS))
        known = (self.folder.read_json(n)["highest_theta"] for n in names if self.folder.has(n))
        if highest := [theta for theta in known if theta is not None]:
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
        short = {t.number: t for t in ranked if self.folder.has(trial_file(t.number, SHORT))}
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
        """A study of the short and the full scores, and the trial behind each of its full ones."""
        pooled = Study({**self.space, "full": Choice([False, True])}, OBJECTIVES, self.study.seed)
        for trial in self.study.trials:
            if trial.values and self.folder.has(trial_file(trial.number, SHORT)):
                pooled.add(trial.params | {"full": False}, trial.values)
        numbers = {
            pooled.add(self.study.trials[number].params | {"full": True}, scores).number: number
            for number, scores in full.items()
        }
        return pooled, numbers

    def _full_scores(self) -> dict[int, dict[str, float]]:
        names = {t.number: trial_file(t.number, FULL) for t in self.study.trials if t.values}
        return {
            n: self.folder.read_json(name)["scores"]
            for n, name in names.items()
            if self.folder.has(name)
        }

    def _request(self, trial: Trial, share: float, note: str = "") -> Request:
        stage = f"Trial {trial.number + 1} of {self.trials}{note}"
        return Request(trial.number, Plan.from_params(trial.params), share, stage)

    def _keep(self, request: Request, result: Outcome | Exception) -> None:
        if isinstance(result, Outcome):
            result.write(self.folder, request.number)
        else:
            notify(f"{request.name} failed: {result}", TrainingWarning)
