"""`compose`: a checked config and its data, ready to fit."""

import contextlib
import functools
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from arpo.composer._assembly import Assembly
from arpo.composer._claim import begin, claim
from arpo.composer._corpora import read_corpora, task_records
from arpo.composer._defaults import fill_from_data, resolve_run
from arpo.composer._fit_schema import FIT
from arpo.composer._parts import Parts
from arpo.composer._searching import build_search, check_search, default_plan, forks
from arpo.composer._yaml import Settings, read_settings
from arpo.errors import ConfigError, RunError, notify
from arpo.evaluation._predictor import Predictor, States
from arpo.evaluation._scoring import Scoring
from arpo.models._backbone import Backbone, open_backbone, reopen_backbone
from arpo.perturb import Operator
from arpo.report import write_report
from arpo.runs._folder import METRICS, REPORT, START, TRIALS, VALIDATION, RunFolder
from arpo.runs._state import dumps
from arpo.training._experiment import Experiment
from arpo.training._runner import Runner
from arpo.training._stages import Stages
from arpo.training._team import Team
from arpo.training._trackers import Trackers
from arpo.types import Progress, no_progress

Weights = Mapping[str, Tensor]
FrozenStates = dict[str, dict[str, States]]  # by backbone, and then by task


def compose(config: Settings | str | os.PathLike[str], overrides: Iterable[str] = ()) -> "Job":
    """Checks a config and reads its data. No model is loaded until `fit`.

    Args:
        config: Nested or dotted keys, or the path of a YAML file.
        overrides: "KEY=VALUE" strings, as on the command line.
    """
    settings = config if isinstance(config, Mapping) else read_settings(config)
    return Job(settings, FIT.parse_overrides(overrides))


@dataclass(frozen=True)
class Run:
    """A finished run: its folder, which `arpo.load` opens, and what metrics.json holds."""

    path: Path
    metrics: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.path)


class Job:
    def __init__(
        self,
        *layers: Settings,
        fallback: Settings | None = None,
        frozen_states: FrozenStates | None = None,
    ) -> None:
        """Jobs that share `frozen_states` embed a row once between them."""
        self._parts = parts = Parts(*resolve_run(*layers, fallback=fallback))
        self._frozen_states = frozen_states
        self._config = config = parts.config
        parts.record_built_tuning()
        parts.check()
        check_search(parts)
        evaluation = config.evaluation
        self._scoring = Scoring(
            evaluation.rows,
            evaluation.sample,
            evaluation.attacks,
            evaluation.radii,
            evaluation.suite_rows,
            config.seed,
            evaluation.suite,
        )
        self._inherited = parts.inherited_weights()
        self._corpora = read_corpora(config, parts.objects)
        self._records = task_records(config, self._corpora)
        fill_from_data(config, self._corpora)
        if not config.out:
            raise ConfigError("The run needs a folder. Pass --out DIR, or set out.")
        self._folder = RunFolder(config.out)
        self._data = [digest for own in self._corpora.values() for digest in own.fingerprints]
        if config.transfer.run:
            self._data.append(RunFolder(config.transfer.run).digest())

    def fit(self, progress: Progress = no_progress) -> Run:
        """Trains, searches and scores. In a folder that holds this run already, it resumes.

        `progress` is called with the name of a stage, how much of it is done, and its total.
        Under `accelerate launch`, only the first process gets the metrics.
        """
        folder, team = self._folder, Team()
        if team.size > 1 and self._config.search.workers:
            raise ConfigError("Use search.workers or `accelerate launch`, but not both.")
        if team.rank:
            if order := team.from_leader():
                self._remote_runner(*order).follow()
            return Run(folder.path, {})
        with claim(folder, FIT, self._config, self._data) as saved:
            if folder.has(METRICS):
                team.from_leader(None)
                notify(f"{folder.path} holds this run, finished. Nothing was trained.")
            else:
                self._experiment(saved, progress).run(progress)
                (folder.path / REPORT).unlink(missing_ok=True)
            if not folder.has(REPORT):
                write_report(folder)
            return Run(folder.path, folder.read_json(METRICS))

    def select(self, trial: int, progress: Progress = no_progress) -> Run:
        """Makes another trial the model of this finished run, and scores it. Nothing is trained.

        Trials count from 1, as in the report, which lists those that have a model.
        """
        folder = self._folder
        if not folder.has(METRICS):
            raise RunError(f"{folder.path} is not finished. Run its `arpo fit` command again.")
        with claim(folder, FIT, self._config, self._data) as saved:
            metrics = self._experiment(saved, progress).finish(trial - 1, progress)
            write_report(folder)
            return Run(folder.path, metrics)

    def _experiment(self, saved: dict[str, Any] | None, progress: Progress) -> Experiment:
        parts, config, folder = self._parts, self._config, self._folder
        progress("Loading", 0, 1)
        usable = parts.usable_operators(self._corpora)
        if saved and folder.has(TRIALS) and saved["operators"] != list(usable):
            raise RunError(
                f"{folder.path} began with the operators {saved['operators']}, but {list(usable)} "
                "can run now. Resume where the same extras are installed, or choose another folder."
            )
        settings = config.model
        backbone = (
            reopen_backbone(saved["backbone"])
            if saved
            else open_backbone(
                str(settings.name), settings.revision, settings.pooling, settings.input_prefix
            )
        )
        recorded = saved["backbone"] if saved else backbone.record()
        assembly, plan = self._assembly(backbone), default_plan(parts, usable)
        # A mistake that shows only in building must not leave a claim on the folder.
        objectives = self._runner(usable, assembly, {}).build_trainer(plan).objectives
        predictors = {name: own.predictor for name, own in objectives.items()}
        for name, predictor in predictors.items():
            self._give_notices(name, predictor)
        if not saved:
            facts = {"backbone": recorded, "tasks": self._records, "operators": list(usable)}
            begin(folder, config, self._data, "fit", facts)
        progress("Loading", 1, 1)
        shared = {} if self._frozen_states is None else self._frozen_states
        stages = parts.stages(
            assembly, self._corpora, shared.setdefault(f"{recorded} {settings.dtype}", {})
        )
        start = self._start(stages, predictors, progress)
        Team().from_leader([recorded, start["weights"]])
        return Experiment(
            folder,
            stages,
            start,
            plan,
            build_search(parts, usable, folder),
            self._runner(usable, assembly, start["weights"]),
            functools.partial(self._remote_runner, recorded, start["weights"]),
            config.search.workers,
            config.train.steps or 0,
            config.train.save_every,
            {
                "source": self._scoring.of_sources(attacked=config.evaluation.attack_sources),
                "target": self._scoring,
            },
            config.evaluation.probes,
            Trackers(config.train.trackers, folder.path),
        )

    def _start(
        self, stages: Stages, predictors: Mapping[str, Predictor], progress: Progress
    ) -> dict[str, Any]:
        if self._folder.has(START):
            try:
                return self._folder.read_state(START)
            except RunError as error:
                notify(f"{error} The head is fitted again.")
        start = stages.fit_start(predictors, progress)
        if start["weights"]:
            self._folder.write(START, dumps(start))
        return start

    def _assembly(self, backbone: Backbone) -> Assembly:
        built = self._parts.objects.get("model.tuning")
        return Assembly(self._config, backbone, self._records, built)

    def _runner(self, usable: Mapping[str, Operator], assembly: Assembly, start: Weights) -> Runner:
        parts = self._parts
        build = functools.partial(
            parts.trainer, assembly, self._corpora, usable, self._inherited, start
        )
        return Runner(build, forks(parts), self._config.search.trials > 0, Team())

    def _remote_runner(self, recorded: Mapping[str, Any], start: Weights) -> Runner:
        """For another process, which builds its own operators and reads its own backbone."""
        usable = self._parts.usable_operators(self._corpora)
        return self._runner(usable, self._assembly(reopen_backbone(recorded)), start)

    def _source_score(self, progress: Progress) -> float:
        """Trains, but scores only the validation rows. `fit` later goes on from there."""
        folder = self._folder
        with claim(folder, FIT, self._config, self._data) as saved:
            if not folder.has(VALIDATION):
                experiment = self._experiment(saved, progress)
                with contextlib.closing(experiment.trackers):
                    score = experiment.validation_score(experiment.train(progress))
                folder.write_json(VALIDATION, {"score": score})
            return folder.read_json(VALIDATION)["score"]

    def _give_notices(self, name: str, predictor: Predictor) -> None:
        corpus, config, task = self._corpora[name], self._config, predictor.task
        has_readout = predictor.model.readout(predictor.head) is not None
        if config.model.tuning == "none" and not (
            has_readout or (config.train.steps and task.head.is_trained)
        ):
            raise ConfigError(
                "Nothing would be learnt. Only classification with no label words, and regression, "
                "have a closed-form head (head.closed_form). Choose another method, such as lora."
            )
        self._scoring.check(task)
        task.notify_of_cuts([*corpus.train, *corpus.validation, *corpus.target])
        if self._parts.has_terms and len(corpus.domains) == 1:
            notify(
                "The source has one domain, so the terms that compare domains are left out. "
                "data.unlabelled or data.pseudo_domains would give them more."
            )
        self_trains = config.head.self_training and has_readout and task.labels
        if corpus.unlabelled and not (self_trains or self._parts.has_terms):
            notify(
                "data.unlabelled is unused. It serves head.self_training, in classification from a "
                "closed-form head, and any term with a weight, as in loss.invariant=0.1."
            )
        if config.method == "spot" and not config.transfer.run:
            notify("Without transfer.run, this trains a source prompt for a later SPoT run.")
        if corpus.layout == "code" and not config.task.run_code:
            notify("Generated code is only parsed. For pass@k, task.run_code=true runs it.")
