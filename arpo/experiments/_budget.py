"""Tries backbones and ways to tune them for so many seconds, and keeps the best.

Each candidate is a whole run, in a folder within the search's.
"""

import contextlib
import shutil
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from arpo.errors import (
    ConfigError,
    ConfigWarning,
    RunError,
    SearchExhaustedError,
    TrainingError,
    notify,
)
from arpo.evaluation import validation_size
from arpo.experiments._candidates import Candidates, candidate_scores
from arpo.experiments._front import OBJECTIVES, front_of, is_clearly_ahead, preferred
from arpo.runs import FULL, RunFolder, trial_file
from arpo.search import Study
from arpo.training import Trainer
from arpo.types import Progress

# Trains with those config keys, in that folder if there is one, and returns the trainer.
TrainCandidate = Callable[[Mapping[str, Any], Path | None, Progress], Trainer]

_RECORD = "budget.json"
_CANDIDATES = "candidates"
_SHARE_FOR_THE_REPORT = 0.6  # of the first candidate's time
_MOST_SKIPS = 20  # in a row, of candidates that would take too long


class _OutOfTimeError(Exception):
    pass


class BudgetSearch:
    """Searches among `candidates`. It resumes from the folder's record.

    Args:
        seconds: The budget.
        prefer: Weights on the objectives. Without any, the most accurate is chosen.
        limits: The worst acceptable value of any objective.
    """

    def __init__(
        self,
        candidates: Candidates,
        train: TrainCandidate,
        *,
        seconds: float,
        prefer: Mapping[str, float],
        limits: Mapping[str, float],
        seed: int,
        folder: RunFolder | None,
        progress: Progress,
    ) -> None:
        self._candidates = candidates
        self._train_candidate = train
        self._seconds = seconds
        self._prefer = prefer
        self._limits = limits
        self._seed = seed
        self._folder = folder
        self._progress = progress
        self._trials: list[dict[str, Any]] = []
        self._is_over = False
        if folder and folder.has(_RECORD):
            stored = folder.read_json(_RECORD)
            self._trials = stored["trials"]
            self._is_over = stored["is_over"]
        self._began = time.monotonic() - sum(trial["seconds"] for trial in self._trials)
        self._trainers: dict[int, Trainer] = {}  # those of the front

    def run(self, choose: int | None = None) -> tuple[Trainer, dict[str, Any]]:
        """Returns the chosen candidate's trainer, and the record for the metrics."""
        if not self._is_over:
            self._search()
        front = self._kept()
        chosen = self._best(front) if choose is None else self._numbered(front, choose)
        trainer = self._trainers.get(chosen["number"])
        if trainer is None:
            trainer = self._train(chosen["number"], chosen["params"], self._progress)
        if self._folder:  # which may hold the history of another candidate
            self._folder.remove(trial_file(0, FULL))
        return trainer, {
            "seconds": self._seconds,
            "trials": self._trials,
            "front": [trial["number"] for trial in front],
            "chosen": chosen["number"],
        }

    def _kept(self) -> list[dict[str, Any]]:
        """Returns the front, and the default even if it is not on it."""
        front = front_of(self._trials)
        scored = (trial for trial in self._trials if "values" in trial)
        return [trial for trial in scored if trial["number"] == 1 or trial in front]

    def _best(self, kept: list[dict[str, Any]]) -> dict[str, Any]:
        best = preferred(kept, self._prefer, self._limits)
        if self._prefer or self._limits or kept[0]["number"] != 1:
            return best
        corpora = self._candidates.corpora
        rows = sum(validation_size(corpus.validation) for corpus in corpora)
        return best if is_clearly_ahead(best, kept[0], rows) else kept[0]

    def _search(self) -> None:
        study = Study(self._candidates.space, OBJECTIVES, self._seed)
        for trial in self._trials:
            if "values" in trial:
                study.add(trial["params"], trial["values"])
        for params in self._candidates.first():
            study.enqueue(params)
        skips = 0
        with contextlib.suppress(SearchExhaustedError):
            while skips < _MOST_SKIPS and (not self._trials or self._seconds_left() > 0):
                asked = study.ask()
                if not self._is_worth_trying(asked.params):
                    study.tell(asked, error="It would take too long.")
                    skips += 1
                    continue
                skips = 0
                trial = self._try(asked.params)
                study.tell(asked, trial.get("values"), error=trial.get("error"))
        if not front_of(self._trials):
            notify(
                "search.budget is too short for a tuning, so the head is left untuned.",
                ConfigWarning,
            )
            self._try(self._candidates.untuned(), has_deadline=False)
        self._is_over = True
        self._save()

    def _is_worth_trying(self, params: Mapping[str, Any]) -> bool:
        """Whether it is new, and would end in time at the pace of the trials so far."""
        keys = self._candidates.distinct(params)
        if any(self._candidates.distinct(trial["params"]) == keys for trial in self._trials):
            return False
        done = [trial for trial in self._trials if "values" in trial]
        if not done:
            return True
        cost = self._candidates.cost
        seconds = sum(trial["seconds"] for trial in done)
        pace = seconds / sum(cost(trial["params"]) for trial in done)
        return pace * cost(params) <= self._seconds_left()

    def _seconds_left(self) -> float:
        budget = self._seconds
        reserve = _SHARE_FOR_THE_REPORT * self._trials[0]["seconds"] if self._trials else budget / 4
        return budget - reserve - (time.monotonic() - self._began)

    def _try(self, params: Mapping[str, Any], *, has_deadline: bool = True) -> dict[str, Any]:
        number = len(self._trials) + 1

        def progress(stage: str, done: int, total: int) -> None:
            if has_deadline and self._seconds_left() < 0:
                raise _OutOfTimeError("The time ran out.")
            self._progress(f"Candidate {number}: {stage}", done, total)

        began = time.monotonic()
        trial: dict[str, Any] = {"number": number, "params": dict(params)}
        trial["keys"] = self._candidates.keys(params)
        try:
            self._trainers[number] = self._train(number, params, progress)
            trial["values"] = candidate_scores(self._trainers[number])
        except (_OutOfTimeError, TrainingError, ConfigError) as error:
            if isinstance(error, ConfigError) and number == 1:  # it is in the user's own keys
                raise
            if not has_deadline:
                raise
            trial["error"] = str(error)
        trial["seconds"] = round(time.monotonic() - began, 1)
        self._trials.append(trial)
        self._save()
        self._drop_all_but_the_front()
        return trial

    def _train(self, number: int, params: Mapping[str, Any], progress: Progress) -> Trainer:
        keys = self._candidates.keys(params)
        return self._train_candidate(keys, self._path_of(number), progress)

    def _path_of(self, number: int) -> Path | None:
        return self._folder.path / _CANDIDATES / str(number) if self._folder else None

    def _save(self) -> None:
        if self._folder:
            self._folder.write_json(_RECORD, {"trials": self._trials, "is_over": self._is_over})

    def _drop_all_but_the_front(self) -> None:
        kept = {trial["number"] for trial in self._kept()}
        for number in {trial["number"] for trial in self._trials} - kept:
            self._trainers.pop(number, None)
            path = self._path_of(number)
            if path:
                shutil.rmtree(path, ignore_errors=True)

    def _numbered(self, front: list[dict[str, Any]], number: int) -> dict[str, Any]:
        by_number = {trial["number"]: trial for trial in front}
        if number not in by_number:
            raise RunError(f"Candidate {number} is not on the front. These are: {list(by_number)}.")
        return by_number[number]
