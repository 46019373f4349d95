"""The public calls that a config of `arpo fit` stands for."""

import contextlib
import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from arpo.composer._budget import candidate_config, check_budget, fixed_keys
from arpo.composer._components import build_acquisition, build_operators, built, rebuild_recorded
from arpo.composer._corpora import read_corpora, task_specs
from arpo.composer._filling import fill_from_data, fill_from_tuning
from arpo.composer._fit_schema import FIT
from arpo.composer._schema import Config
from arpo.composer._stages import build_stages
from arpo.composer._terms import build_terms, notify_of_idle_keys
from arpo.errors import ConfigWarning, RunWarning, notify
from arpo.evaluation import Scoring
from arpo.experiments import (
    BudgetSearch,
    Candidates,
    StrategySearch,
    check_objectives,
    check_search,
    stored_outcome,
)
from arpo.gate import policies
from arpo.inference import is_saved
from arpo.models import Backbone, PromptedModel, open_backbone, reopen_backbone
from arpo.optim import ProcessGroup
from arpo.perturb import Operator, Strategy, operators
from arpo.report import write_report
from arpo.rivals import first_phase_tokens
from arpo.runs import MANIFEST, METRICS, REPORT, RunFolder, current_manifest
from arpo.training import (
    Callback,
    ProgressCallback,
    TrackerCallback,
    Trainer,
    TrainingArguments,
    independence_tests,
    validation_score,
)
from arpo.types import Progress


class Pipeline:
    """Builds all but the model at once, so that a mistake is named before anything slow starts.

    Args:
        objects: What the caller built, or passed in memory, by config key.
        backbones: Those that are open already. It adds to them.

    Attributes:
        fingerprints: Of the data and of any earlier runs, which must match for a run to resume.
    """

    def __init__(
        self, config: Config, objects: Mapping[str, Any], backbones: dict[object, Backbone]
    ) -> None:
        self.config = config
        self.objects = rebuild_recorded(config.out) | dict(objects)
        self._backbones = backbones
        self._gate = built("gate", policies, config.gate.name, config.gate.options, self.objects)
        for name in {*config.strategy.operators, *config.search.operators}:
            if f"strategy.operators.{name}" not in self.objects:
                operators.check_options(name, config.strategy.operators.get(name, ()))
        search = config.search
        self._acquisition = build_acquisition(search, self.objects)
        if search.budget:  # whose candidates each fill in their unset keys for themselves
            check_objectives(search.prefer, search.limits)
        else:
            fill_from_tuning(config, self.objects)
            check_search(self._acquisition, search.prefer, search.limits, search.workers)
        self._terms = build_terms(config, self.objects)
        self._stages = build_stages(config, self._terms)
        self._tracker = TrackerCallback(config.train.trackers, config.out or "")
        self._scoring = _scoring(config)
        self._budget_record: dict[str, Any] | None = None

        self.corpora = read_corpora(config, self.objects)
        self._specs = task_specs(config, self.corpora)
        if search.budget:
            check_budget(config, self.corpora.values())
        else:
            fill_from_data(config, self.objects, self.corpora, self._specs)
        self.fingerprints = [sha for corpus in self.corpora.values() for sha in corpus.fingerprints]
        self.fingerprints += [RunFolder(run).digest() for run in _earlier_runs(config)]

    def run(self, folder: RunFolder, progress: Progress, choose: int | None = None) -> None:
        """Trains what the folder lacks, and scores and saves the model.

        `choose` is a trial to end with, counted from 1, in place of the search's choice.
        """
        is_finished = folder.is_claimed and folder.has(METRICS) and folder.reads(METRICS)
        if choose:
            if not self.config.search.budget:
                stored_outcome(folder, choose - 1)  # which refuses a trial that has no model
        elif ProcessGroup().broadcast(is_finished and is_saved(folder)):
            if folder.is_claimed:
                notify(f"{folder.path} holds this run, finished. Nothing was trained.", RunWarning)
                if not folder.has(REPORT):
                    write_report(folder)
            return
        elif is_finished:
            notify(
                f"The model in {folder.path} is missing or damaged, and is made again.", RunWarning
            )
            metrics = folder.read_json(METRICS)
            choose = metrics["budget"]["chosen"] if "budget" in metrics else metrics["trial"] + 1
        with contextlib.closing(self._tracker):
            trainer = self.train(folder, progress, choose)
            if folder.is_claimed:
                trainer.save(folder, self._evaluate(trainer))

    def validation_score(self, folder: RunFolder, progress: Progress) -> float:
        with contextlib.closing(self._tracker):
            trainer = self.train(folder, progress)
        return validation_score(trainer.context)

    def train(
        self, folder: RunFolder | None, progress: Progress, choose: int | None = None
    ) -> Trainer:
        if self.config.search.budget:
            return self._search_within_budget(folder, progress, choose)
        trainer, search = self.build(folder, progress)
        if search:
            search.run(folder, choose=choose)
        else:
            trainer.train(folder)
        return trainer

    def build(
        self, folder: RunFolder | None, progress: Progress
    ) -> tuple[Trainer, StrategySearch | None]:
        """Loads the model, builds the trainer and any search, and begins the folder."""
        config = self.config
        claimed = folder if folder and folder.is_claimed else None
        progress("Loading", 0, 1)
        stored = current_manifest(claimed) if claimed and claimed.has(MANIFEST) else None
        model = self._model(ProcessGroup().broadcast(stored))
        all_operators = build_operators(config, self.objects)
        default_operators = {
            name: operator
            for name, operator in all_operators.items()
            if name in config.strategy.operators
        }
        has_terms = any(self._terms.lambdas.values()) or config.search.losses
        trainer = Trainer(
            model,
            self.corpora,
            _arguments(config),
            strategy=Strategy(default_operators),
            gate=copy.deepcopy(self._gate),
            disentanglement=self._terms if has_terms else None,
            stages=self._stages,
            callbacks=self._callbacks(progress),
        )
        search = self._search(trainer, all_operators) if config.search.trials else None
        for task in model.tasks.values():
            self._scoring.check(task)
        _give_notices(config, model)
        if claimed:  # only now, so that a mistake above leaves the folder unused
            self._begin(claimed, model.get_config())
        progress("Loading", 1, 1)
        return trainer, search

    def _begin(self, folder: RunFolder, facts: Mapping[str, Any]) -> None:
        FIT.begin(folder, self.config, {**facts, "suite": self.config.evaluation.suite})

    def _callbacks(self, progress: Progress) -> list[Callback]:
        return [ProgressCallback(progress), self._tracker]

    def _model(self, stored: Mapping[str, Any] | None) -> PromptedModel:
        """`stored` is the manifest of the run that is resumed, if any."""
        config = self.config
        model = config.model
        tuning = self.objects.get("model.tuning", model.tuning)
        if stored and isinstance(tuning, str):
            return PromptedModel.from_config(
                stored, run_code=config.task.run_code, device=config.device
            )
        key = (str(model.name), model.revision, model.pooling, model.input_prefix, model.dtype)
        if stored:
            self._backbones[key] = reopen_backbone(stored["backbone"], config.device)
        elif key not in self._backbones:
            self._backbones[key] = open_backbone(*key, device=config.device)
        return PromptedModel.from_pretrained(
            self._backbones[key],
            self._specs,
            tuning=tuning,
            tuning_options=model.options,
            prefix_length=model.prefix_length,
            invariant_share=model.invariant_share,
            closed_form_head=config.head.closed_form,
            seed=config.seed,
            run_code=config.task.run_code,
        )

    def _search(self, trainer: Trainer, all_operators: Mapping[str, Operator]) -> StrategySearch:
        search = self.config.search
        return StrategySearch(
            trainer,
            search.trials,
            operators=all_operators,
            initial=search.initial,
            acquisition=self._acquisition,
            prefer=search.prefer,
            limits=search.limits,
            fidelity=search.fidelity,
            finalists=search.finalists,
            fork=search.fork,
            losses=search.losses,
            warm_start=search.warm_start,
            workers=search.workers,
        )

    def _search_within_budget(
        self, folder: RunFolder | None, progress: Progress, choose: int | None
    ) -> Trainer:
        config = self.config
        search = BudgetSearch(
            Candidates(self.corpora.values(), fixed_keys(config)),
            self._train_candidate,
            seconds=config.search.budget,
            prefer=config.search.prefer,
            limits=config.search.limits,
            seed=config.seed,
            folder=folder,
            progress=progress,
        )
        if folder:
            self._begin(folder, {})
        trainer, self._budget_record = search.run(choose)
        # The candidate's callbacks would stop the scoring at the deadline.
        trainer.callbacks = self._callbacks(progress)
        return trainer

    def _train_candidate(
        self, keys: Mapping[str, Any], out: Path | None, progress: Progress
    ) -> Trainer:
        """Trains with other keys of the model and its training, on the same rows."""
        config = candidate_config(self.config, keys, out)
        candidate = copy.copy(self)
        candidate.config = config
        candidate._specs = task_specs(config, self.corpora)
        fill_from_tuning(config, self.objects)
        fill_from_data(config, self.objects, self.corpora, candidate._specs)
        if out is None:
            return candidate.train(None, progress)
        with FIT.claim(config, "fit", self.objects, self.fingerprints) as folder:
            trainer = candidate.train(folder, progress)
            trainer.save(folder)
        return trainer

    def _evaluate(self, trainer: Trainer) -> dict[str, Any]:
        wanted = self.config.evaluation
        metrics = trainer.evaluate(
            self._scoring,
            attack_sources=wanted.attack_sources,
            probes=wanted.probes,
            baseline=wanted.baseline,
        )
        metrics["start_tokens"] += first_phase_tokens(trainer.stage_records)
        if self._budget_record:
            metrics["budget"] = self._budget_record
        if wanted.independence_test:
            metrics["independence"] = independence_tests(trainer.context, wanted.independence_test)
        return metrics


def _arguments(config: Config) -> TrainingArguments:
    return TrainingArguments(
        **{key: value for key, value in vars(config.train).items() if key != "trackers"},
        alpha=config.strategy.alpha,
        reach=config.strategy.reach,
        pair_weight=config.loss.pair,
        ramp=config.loss.ramp,
        prior=config.head.prior,
        shares=config.head.shares or None,
        seed=config.seed,
    )


def _scoring(config: Config) -> Scoring:
    wanted = config.evaluation
    return Scoring(
        rows=wanted.rows,
        sample=wanted.sample,
        attacks=wanted.attacks,
        radii=wanted.radii,
        suite_rows=wanted.suite_rows,
        seed=config.seed,
        suite=wanted.suite,
    )


def _earlier_runs(config: Config) -> list[str]:
    """Returns the runs whose weights this one reads."""
    runs = [config.transfer.run] if config.transfer.run else []
    if config.model.tuning == "attempt":
        runs += config.rival.runs
    return runs


def _give_notices(config: Config, model: PromptedModel) -> None:
    for task in model.tasks.values():
        if task.layout == "code" and not config.task.run_code:
            notify(
                "Generated code is only parsed. For pass@k, task.run_code=true runs it.",
                ConfigWarning,
            )
    if not config.search.losses:
        notify_of_idle_keys(config.loss)
    if config.method == "spot" and not config.transfer.run:
        notify(
            "Without transfer.run, this trains a source prompt for a later SPoT run.", ConfigWarning
        )
