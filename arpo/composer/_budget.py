"""`search.budget`: tries backbones and ways to tune them for so many seconds, and keeps the best.

Each candidate is a whole run, in a folder of its own within the search's.
"""

import contextlib
import copy
import dataclasses
import shutil
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from arpo.composer._fit_schema import FIT
from arpo.composer._schema import Config
from arpo.errors import (
    ConfigError,
    ConfigWarning,
    RunError,
    SearchExhaustedError,
    TrainingError,
    notify,
)
from arpo.evaluation import VALIDATION_ROWS
from arpo.runs import FULL, RunFolder, trial_file
from arpo.search import Study
from arpo.training import (
    OBJECTIVES,
    Candidates,
    Trainer,
    candidate_scores,
    front_of,
    is_clearly_ahead,
    preferred,
)
from arpo.types import Progress

if TYPE_CHECKING:
    from arpo.composer._pipeline import Pipeline

_RECORD = "budget.json"
_CANDIDATES = "candidates"
_SHARE_FOR_THE_REPORT = 0.6  # of the first candidate's time
_MOST_SKIPS = 20  # in a row, of candidates that would take too long


class _OutOfTimeError(Exception):
    pass


class BudgetSearch:
    """Searches the keys that the config leaves unset. It resumes from the folder's record."""

    def __init__(self, pipeline: "Pipeline", folder: RunFolder | None, progress: Progress) -> None:
        self._pipeline = pipeline
        self._config = pipeline.config
        self._folder = folder
        self._progress = progress
        self._candidates = Candidates(pipeline.corpora.values(), _given(pipeline.config))
        self._trials: list[dict[str, Any]] = []
        self._is_over = False
        if folder and folder.has(_RECORD):
            stored = folder.read_json(_RECORD)
            self._trials = stored["trials"]
            self._is_over = stored["is_over"]
        self._began = time.monotonic() - sum(trial["seconds"] for trial in self._trials)
        self._trainers: dict[int, Trainer] = {}  # those of the front

    def run(self, choose: int | None = None) -> tuple[Trainer, dict[str, Any]]:
        """The chosen candidate's trainer, and the record for the metrics."""
        if self._folder:
            FIT.begin(self._folder, self._config, {})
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
            "seconds": self._config.search.budget,
            "trials": self._trials,
            "front": [trial["number"] for trial in front],
            "chosen": chosen["number"],
        }

    def _kept(self) -> list[dict[str, Any]]:
        """The front, and the default even if it is not on it."""
        front = front_of(self._trials)
        scored = (trial for trial in self._trials if "values" in trial)
        return [trial for trial in scored if trial["number"] == 1 or trial in front]

    def _best(self, kept: list[dict[str, Any]]) -> dict[str, Any]:
        search = self._config.search
        best = preferred(kept, search.prefer, search.limits)
        if search.prefer or search.limits or kept[0]["number"] != 1:
            return best
        corpora = self._pipeline.corpora.values()
        rows = sum(min(len(corpus.validation), VALIDATION_ROWS) for corpus in corpora)
        return best if is_clearly_ahead(best, kept[0], rows) else kept[0]

    def _search(self) -> None:
        study = Study(self._candidates.space, OBJECTIVES, self._config.seed)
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
        """Its time is estimated from that of the trials so far."""
        keys = self._candidates.distinct(params)
        if any(self._candidates.distinct(trial["params"]) == keys for trial in self._trials):
            return False
        done = [trial for trial in self._trials if "values" in trial]
        if not done:
            return True
        cost = self._candidates.cost
        pace = sum(trial["seconds"] for trial in done) / sum(cost(t["params"]) for t in done)
        return pace * cost(params) <= self._seconds_left()

    def _seconds_left(self) -> float:
        budget = self._config.search.budget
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
        config = _with_keys(self._config, self._candidates.keys(params))
        config.search.budget = 0
        config.search.prefer = {}
        config.search.limits = {}
        config.out = str(self._folder.path / _CANDIDATES / str(number)) if self._folder else None
        pipeline = self._pipeline.with_config(config)
        if not self._folder:
            trainer = pipeline.trained(None, progress)
        else:
            with FIT.claim(config, "fit", pipeline.objects, pipeline.fingerprints) as folder:
                trainer = pipeline.trained(folder, progress)
                trainer.save(folder)
        trainer.callbacks = pipeline.callbacks(self._progress)  # which have no deadline
        return trainer

    def _save(self) -> None:
        if self._folder:
            self._folder.write_json(_RECORD, {"trials": self._trials, "is_over": self._is_over})

    def _drop_all_but_the_front(self) -> None:
        kept = {trial["number"] for trial in self._kept()}
        for number in {trial["number"] for trial in self._trials} - kept:
            self._trainers.pop(number, None)
            if self._folder:
                shutil.rmtree(self._folder.path / _CANDIDATES / str(number), ignore_errors=True)

    def _numbered(self, front: list[dict[str, Any]], number: int) -> dict[str, Any]:
        by_number = {trial["number"]: trial for trial in front}
        if number not in by_number:
            raise RunError(f"Candidate {number} is not on the front. These are: {list(by_number)}.")
        return by_number[number]


def _given(config: Config) -> dict[str, Any]:
    """Those of the searched keys that the user has set, which are then left as they are."""
    values = {
        "model.name": config.model.name,
        "model.options.share": config.model.options.get(
            "share", config.model.options.get("layers")
        ),
        "train.lr": config.train.lr,
        "train.steps": config.train.steps,
        "data.max_length": config.data.max_length,
        "train.batch_size": config.train.batch_size * config.train.accumulate,
    }
    if config.model.tuning != "top_lora":
        values["model.options.share"] = 1.0
        values["train.lr"] = 0.0  # the range is for LoRA
    if config.strategy.operators != FIT.resolve()[0].strategy.operators:
        values["strategy.operators.fgsm.strength"] = 0.0
    return {key: value for key, value in values.items() if value is not None}


def _with_keys(config: Config, keys: Mapping[str, Any]) -> Config:
    changed = copy.deepcopy(config)
    for name, value in keys.items():
        *parents, last = name.split(".")
        section: Any = changed
        for parent in parents:
            section = section[parent] if isinstance(section, dict) else getattr(section, parent)
        if dataclasses.is_dataclass(section):
            setattr(section, last, value)
        else:
            section[last] = value
    return changed
