"""A whole run: its search, and the scores of the chosen model."""

import contextlib
import functools
import json
import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from arpo.errors import RunError, notify
from arpo.evaluation._probes import probe_model, projection
from arpo.evaluation._scores import clean_scores
from arpo.evaluation._scoring import Scoring
from arpo.evaluation._verdict import guessing_warning
from arpo.runs._checkpoint import Checkpoint
from arpo.runs._folder import FULL, METRICS, RESPELLING, WEIGHTS, RunFolder, trial_file
from arpo.training._ray import ray_workers
from arpo.training._runner import Outcome, Request, Results, Runner
from arpo.training._search import RunAll, Search
from arpo.training._stages import Predictors, Stages
from arpo.training._strategies import Plan
from arpo.training._trackers import Trackers
from arpo.training._trainer import Trainer
from arpo.types import Progress


@dataclass(frozen=True)
class Experiment:
    """Picks up wherever the folder shows that it stopped.

    Attributes:
        start: What `stages.fit_start` gave. Every trial begins there.
        plan: What is trained where there is no `search`.
        build_runner: Makes another `runner`, in a Ray worker.
        workers: How many of those there are. With 0, trials run here.
        save_every: Seconds between checkpoints.
        scorings: For the "source" and the "target".
        probes: Whether the chosen model's features are probed and plotted.
    """

    folder: RunFolder
    stages: Stages
    start: Mapping[str, Any]
    plan: Plan
    search: Search | None
    runner: Runner
    build_runner: Callable[[], Runner]
    workers: int
    steps: int
    save_every: float
    scorings: Mapping[str, Scoring]
    probes: bool
    trackers: Trackers

    def run(self, progress: Progress) -> dict[str, Any]:
        """Returns the metrics, whose file marks the run as finished."""
        with contextlib.closing(self.trackers):
            return self.finish(self.train(progress), progress)

    def train(self, progress: Progress) -> int:
        """Returns the number of the chosen trial."""
        with self._workers(progress) as run_all:
            tracked = functools.partial(self._tracked, run_all, progress)
            if self.search:
                self.search.run(tracked)
            elif not self.folder.has(trial_file(0, FULL)):
                [(_, result)] = tracked([Request(0, self.plan, 1.0, "Training")])
                if isinstance(result, Exception):
                    raise result
                result.save(self.folder, 0)
        self.runner.dismiss()
        Checkpoint(self.folder, "").clear()
        return self.search.choose() if self.search else 0

    def validation_score(self, number: int) -> float:
        """That trial's leading metric on the source's validation rows, as a mean over tasks."""
        _, trainer = self._trained(number)
        tasks = trainer.objectives.values()
        scores = [clean_scores(own.predictor, own.corpus.validation) for own in tasks]
        return statistics.fmean(own[own["metric"]] for own in scores)

    def finish(self, number: int, progress: Progress) -> dict[str, Any]:
        """Makes that trial the run's model, takes it through the last stages, and scores it."""
        history, trainer = self._trained(number)
        stages, predictors, records = self.stages, {}, dict[str, Any]()
        for name, objective in trainer.objectives.items():
            predictor, head = (
                stages.remembering(name, objective.predictor),
                self.start["heads"].get(name),
            )
            self_training = stages.self_train(name, predictor, head, progress)
            predictors[name], respelling = stages.respell(name, predictor)
            records[name] = {"head": head, "self_training": self_training, "respelling": respelling}
        first, corpus = next(iter(predictors.values())), next(iter(stages.corpora.values()))
        shown = [*corpus.holdout, *corpus.target]
        metrics = {
            "trial": number,
            "trials": self.search.trials if self.search else 1,
            "strategy": history["strategy"],
            "objectives": history["scores"],
            "start_tokens": self.start["tokens"],
            "training_tokens": history["training_tokens"],
            "steps": self.steps,
            "kept": history.get("kept"),
            "gate": history["gate"],
            "stages": records,
            **self._domain_scores(predictors, self.scorings, progress, "Scoring"),
            "baseline": self._baseline_scores(progress),
            "probes": probe_model(first, corpus.holdout) if self.probes else None,
            "projection": projection(first, shown) if self.probes else None,
            "search": self.search.summary() if self.search else None,
        }
        for role in ("source", "target"):
            for name, scores in metrics[role].items():
                self.trackers.log(f"{role}/{name}", scores, self.steps)
                if warning := guessing_warning(scores):
                    notify(f"On {name}: {warning}")
        # Without its metrics a run is unfinished, so they never describe another model.
        (self.folder.path / METRICS).unlink(missing_ok=True)
        (self.folder.path / WEIGHTS).unlink(missing_ok=True)
        self._save_respellers(predictors)
        self.folder.write_weights(WEIGHTS, trainer.model.trained_weights())
        self.folder.write_json(METRICS, metrics)
        return metrics

    def _save_respellers(self, predictors: Predictors) -> None:
        words = {
            name: own.respeller.frequencies for name, own in predictors.items() if own.respeller
        }
        (self.folder.path / RESPELLING).unlink(missing_ok=True)
        if words:
            self.folder.write(RESPELLING, json.dumps(words, separators=(",", ":")).encode())

    def _baseline_scores(self, progress: Progress) -> dict[str, Any] | None:
        def quietly(stage: str, done: int, total: int) -> None:
            progress("Scoring the baseline", done, total)

        clean = {role: scoring.clean_only() for role, scoring in self.scorings.items()}
        frozen = self.stages.baselines(quietly)
        return self._domain_scores(frozen, clean, quietly, "") if frozen else None

    def _trained(self, number: int) -> tuple[dict[str, Any], Trainer]:
        """That trial's history, and a trainer that holds its model."""
        weights = _trial_weights(self.folder, number)
        history = self.folder.read_json(trial_file(number, FULL))
        trainer = self.runner.build_trainer(Plan(**history["strategy"]))
        trainer.model.load_trained_weights(weights)
        return history, trainer

    def _workers(self, progress: Progress) -> contextlib.AbstractContextManager[RunAll]:
        if self.workers and self.search:
            return ray_workers(self.build_runner, self.workers)
        return contextlib.nullcontext(functools.partial(self._run_here, progress))

    def _run_here(self, progress: Progress, requests: Iterable[Request]) -> Results:
        def on_step(request: Request, done: int, steps: list[dict[str, float]]) -> None:
            progress(request.stage, done, self.steps)
            self.trackers.catch_up(request.stage, steps)

        def checkpoint(request: Request) -> Checkpoint:
            return Checkpoint(self.folder, f"{request.number} {request.share}", self.save_every)

        return self.runner.run_all(requests, on_step, checkpoint)

    def _tracked(self, run_all: RunAll, progress: Progress, requests: Iterable[Request]) -> Results:
        for request, result in run_all(requests):
            if isinstance(result, Outcome):
                self.trackers.catch_up(request.stage, result.history["steps"])
                self.trackers.log("trials", result.history["scores"], request.number)
            yield request, result
            progress(request.stage, self.steps, self.steps)

    def _domain_scores(
        self,
        predictors: Predictors,
        scorings: Mapping[str, Scoring],
        progress: Progress,
        stage: str,
    ) -> dict[str, Any]:
        scores: dict[str, Any] = {"source": {}, "target": {}}
        corpora = self.stages.corpora
        for task, predictor in predictors.items():
            corpus = corpora[task]
            for role, examples in (("source", corpus.holdout), ("target", corpus.target)):
                for domain in dict.fromkeys(row.domain for row in examples):
                    name = f"{task}: {domain}" if len(corpora) > 1 else domain
                    rows = [row for row in examples if row.domain == domain]
                    scores[role][name] = scorings[role](
                        predictor, rows, progress, f"{stage} {role} {name}"
                    )
        return scores


def _trial_weights(folder: RunFolder, number: int) -> dict[str, Any]:
    if not folder.has(trial_file(number, "safetensors")):
        saved = sorted(int(path.stem) + 1 for path in folder.path.glob("trials/[0-9]*.safetensors"))
        raise RunError(
            f"{folder.path} has no model from trial {number + 1}. Trained in full: {saved}."
        )
    return folder.read_weights(trial_file(number, "safetensors"))
