"""A whole run: its trials, the choice among them, and the scores of the chosen model."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from arpo.data._corpus import Corpus
from arpo.errors import TrainingError, notify
from arpo.evaluation._classifier import Classifier
from arpo.evaluation._probes import probe_model
from arpo.evaluation._scores import search_scores, text_scores
from arpo.runs._folder import METRICS, TRIALS, WEIGHTS, RunFolder
from arpo.search import Study
from arpo.training._strategies import Plan
from arpo.training._trainer import Trainer
from arpo.types import Progress


@dataclass(frozen=True)
class Experiment:
    """Saves each trial as it ends, and picks up after the last one that was saved.

    Attributes:
        build_trainer: Gives a trainer in the same fresh state each time, but for the plan.
        study: Its queue holds the default plan. With `trials` 0, that plan alone is trained.
        preferences: Weights for choosing from the front. Without any, its knee is chosen.
    """

    folder: RunFolder
    corpus: Corpus
    build_trainer: Callable[[Plan], Trainer]
    study: Study
    trials: int
    preferences: Mapping[str, float]

    def run(self, progress: Progress) -> dict[str, Any]:
        """Returns the metrics, which are also the last file written."""
        if self.folder.has(TRIALS):
            self.study.load_state_dict(self.folder.read_json(TRIALS))
        while len(self.study.trials) < max(1, self.trials):
            self._run_trial(progress)
        if not self.study.pareto_front():
            raise TrainingError(f"Every trial failed. The last: {self.study.trials[-1].error}")

        chosen = self.study.best(self.preferences)
        plan, weights = (
            Plan.from_params(chosen.params),
            self.folder.read_weights(_trial_file(chosen.number, "safetensors")),
        )
        trainer = self.build_trainer(plan)
        trainer.model.load_trained_weights(weights)
        self.folder.write_weights(WEIGHTS, weights)
        metrics = {
            "trial": chosen.number,
            "trials": len(self.study.trials),
            "strategy": asdict(plan),
            "objectives": chosen.values,
            "gate": self.folder.read_json(_trial_file(chosen.number, "json"))["gate"],
            **self._final_scores(Classifier(trainer.model, trainer.task), progress),
        }
        self.folder.write_json(METRICS, metrics)
        return metrics

    def _run_trial(self, progress: Progress) -> None:
        trial = self.study.ask()
        trainer = self.build_trainer(Plan.from_params(trial.params))
        stage = f"Trial {trial.number + 1} of {self.trials}" if self.trials else "Training"
        try:
            history = trainer.train(lambda step: progress(stage, step, trainer.schedule.steps))
        except TrainingError as error:
            if not self.trials:
                raise
            notify(f"{stage} failed: {error}")
            self.study.tell(trial, error=error)
        else:
            scores = search_scores(Classifier(trainer.model, trainer.task), self.corpus.validation)
            self.folder.write_weights(
                _trial_file(trial.number, "safetensors"), trainer.model.trained_weights()
            )
            self.folder.write_json(_trial_file(trial.number, "json"), history)
            self.study.tell(trial, scores | {"cost": history["cost"]})
        self.folder.write_json(TRIALS, self.study.state_dict())

    def _final_scores(self, classifier: Classifier, progress: Progress) -> dict[str, Any]:
        scores: dict[str, Any] = {}
        for role, examples in (("source", self.corpus.validation), ("target", self.corpus.target)):
            scores[role] = {
                domain: text_scores(
                    classifier,
                    [row for row in examples if row.domain == domain],
                    progress,
                    f"Attacking {role} {domain}",
                )
                for domain in dict.fromkeys(row.domain for row in examples)
            }
        return scores | {"probes": probe_model(classifier, self.corpus.validation)}


def _trial_file(number: int, suffix: str) -> str:
    return f"trials/{number:03d}.{suffix}"
