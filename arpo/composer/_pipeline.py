"""The public calls that a config of `arpo fit` stands for."""

import contextlib
import copy
import logging
import statistics
from collections.abc import Mapping
from typing import Any

from arpo.composer._budget import BudgetSearch
from arpo.composer._components import built, rebuild_recorded
from arpo.composer._fit_schema import FIT, task_configs
from arpo.composer._rivals import earlier_tokens, rival_stages
from arpo.composer._schema import Config
from arpo.composer._terms import build_terms, independence, notify_of_idle_keys
from arpo.data import READING_KEYS, Corpus, read_corpus
from arpo.errors import ConfigError, ConfigWarning, MissingDependencyError, RunWarning, notify
from arpo.evaluation import Scoring, clean_scores
from arpo.gate import policies
from arpo.inference import is_saved
from arpo.models import Backbone, PromptedModel, TaskSpec, open_backbone, reopen_backbone, tunings
from arpo.optim import ProcessGroup
from arpo.perturb import Operator, Strategy, operators
from arpo.report import write_report
from arpo.runs import MANIFEST, METRICS, REPORT, RunFolder, current_manifest, earlier_guesses
from arpo.tasks import tasks
from arpo.training import (
    READING_BACKBONE,
    Calibration,
    Callback,
    ClosedFormHead,
    ProgressCallback,
    Refit,
    Respelling,
    SelfTraining,
    Stage,
    StrategySearch,
    TrackerCallback,
    Trainer,
    TrainingArguments,
    Transfer,
    before_the_refit,
    check_objectives,
    check_search,
    default_steps,
    stored_outcome,
    suited_backbone,
    validation_predictor,
)
from arpo.types import Progress


class Pipeline:
    """Builds all but the model at once, so that a mistake is named before anything slow starts."""

    def __init__(
        self, config: Config, objects: Mapping[str, Any], backbones: dict[object, Backbone]
    ) -> None:
        self.config, self._backbones = config, backbones
        self.objects = objects = rebuild_recorded(config.out) | dict(objects)
        self._gate = built("gate", policies, config.gate.name, config.gate.options, objects)
        for name in {*config.strategy.operators, *config.search.operators}:
            if f"strategy.operators.{name}" not in objects:
                operators.check_options(name, config.strategy.operators.get(name, ()))
        self._tuning = objects.get("model.tuning", config.model.tuning)
        if not config.search.budget:  # whose candidates each fill these in for themselves
            fill_from_tuning(config, objects)
        self._terms = build_terms(config.loss, config.seed, objects)
        self._stages = self._build_stages()
        search, scored = config.search, config.evaluation
        self._acquisition = objects.get("search.acquisition", search.acquisition)
        if search.budget:
            check_objectives(search.prefer, search.limits)
        else:
            check_search(self._acquisition, search.prefer, search.limits, search.workers)
        self._budget_record: dict[str, Any] | None = None
        self._tracker = TrackerCallback(config.train.trackers, config.out or "")
        sizes = scored.rows, scored.sample, scored.attacks, scored.radii, scored.suite_rows
        self._scoring = Scoring(*sizes, config.seed, scored.suite)

        self.corpora = {}
        for name, seen in task_configs(config).items():
            guesses = earlier_guesses(RunFolder(config.out), name) if config.out else {}
            prefix = f"tasks.{name}." if name in config.tasks else ""
            self.corpora[name] = _corpus(seen, objects, prefix, guesses)
        self._specs = self._task_specs()
        if search.budget:
            self._check_budget()
        else:
            self._fill_from_data()
        self.fingerprints = [own for corpus in self.corpora.values() for own in corpus.fingerprints]
        mixed = config.rival.runs if config.model.tuning == "attempt" else []
        earlier = filter(None, [config.transfer.run, *mixed])
        self.fingerprints += [RunFolder(run).digest() for run in earlier]

    def with_config(self, config: Config) -> "Pipeline":
        """For other keys of the model and its training, on the rows that this one has read."""
        other = copy.copy(self)
        other.config = config
        fill_from_tuning(config, self.objects)
        other._specs = other._task_specs()
        other._fill_from_data()
        return other

    def run(self, folder: RunFolder, progress: Progress, choose: int | None = None) -> None:
        """Trains what the folder lacks, and scores and saves the model."""
        finished = folder.is_claimed and folder.has(METRICS) and folder.reads(METRICS)
        if choose:
            if not self.config.search.budget:
                stored_outcome(folder, choose - 1)
        elif ProcessGroup().broadcast(finished and is_saved(folder)):
            if folder.is_claimed:
                notify(f"{folder.path} holds this run, finished. Nothing was trained.", RunWarning)
                folder.has(REPORT) or write_report(folder)
            return
        elif finished:
            notify(
                f"The model in {folder.path} is missing or damaged, and is made again.", RunWarning
            )
            metrics = folder.read_json(METRICS)
            choose = metrics["budget"]["chosen"] if "budget" in metrics else metrics["trial"] + 1
        with contextlib.closing(self._tracker):
            trainer, scored = self.trained(folder, progress, choose), self.config.evaluation
            if folder.is_claimed:
                wanted = {
                    key: getattr(scored, key) for key in ("attack_sources", "probes", "baseline")
                }
                metrics = trainer.evaluate(self._scoring, **wanted)
                metrics["start_tokens"] += earlier_tokens(trainer)
                if self._budget_record:
                    metrics["budget"] = self._budget_record
                if scored.independence_test:
                    metrics["independence"] = independence(trainer, scored.independence_test)
                trainer.save(folder, metrics)

    def validation_score(self, folder: RunFolder, progress: Progress) -> float:
        with contextlib.closing(self._tracker):
            trainer = self.trained(folder, progress)
        leading = []
        for task, corpus in self.corpora.items():
            predictor = validation_predictor(trainer.predictor(task), corpus, trainer.args)
            with before_the_refit(trainer, task):
                scores = clean_scores(predictor, corpus.validation)
            leading.append(scores[scores["metric"]])
        return statistics.fmean(leading)

    def trained(
        self, folder: RunFolder | None, progress: Progress, choose: int | None = None
    ) -> Trainer:
        if self.config.search.budget:
            trainer, self._budget_record = BudgetSearch(self, folder, progress).run(choose)
            return trainer
        trainer, search = self.build(folder, progress)
        search.run(folder, choose=choose) if search else trainer.train(folder)
        return trainer

    def callbacks(self, progress: Progress) -> list[Callback]:
        return [ProgressCallback(progress), self._tracker]

    def build(
        self, folder: RunFolder | None, progress: Progress
    ) -> tuple[Trainer, StrategySearch | None]:
        config, claimed = self.config, folder if folder and folder.is_claimed else None
        progress("Loading", 0, 1)
        stored = current_manifest(claimed) if claimed and claimed.has(MANIFEST) else None
        model, candidates = self._model(ProcessGroup().broadcast(stored)), self._operators()
        has_terms = any(self._terms.lambdas.values()) or config.search.losses
        trainer = Trainer(
            model,
            self.corpora,
            _arguments(config),
            strategy=Strategy(
                {k: op for k, op in candidates.items() if k in config.strategy.operators}
            ),
            gate=copy.deepcopy(self._gate),
            disentanglement=self._terms if has_terms else None,
            stages=self._stages,
            callbacks=self.callbacks(progress),
        )
        options = {k: v for k, v in vars(config.search).items() if k not in ("holdout", "budget")}
        options |= {"operators": candidates, "acquisition": self._acquisition}
        search = StrategySearch(trainer, **options) if config.search.trials else None
        for task in model.tasks.values():
            self._scoring.check(task)
            if task.layout == "code" and not config.task.run_code:
                notify(
                    "Generated code is only parsed. For pass@k, task.run_code=true runs it.",
                    ConfigWarning,
                )
        if not config.search.losses:
            notify_of_idle_keys(config.loss)
        if config.method == "spot" and not config.transfer.run:
            notify(
                "Without transfer.run, this trains a source prompt for a later SPoT run.",
                ConfigWarning,
            )
        if claimed:  # only now, so that a mistake above leaves the folder unused
            FIT.begin(claimed, config, model.get_config())
        progress("Loading", 1, 1)
        return trainer, search

    def _model(self, stored: Mapping[str, Any] | None) -> PromptedModel:
        config, own = self.config, self.config.model
        if stored and isinstance(self._tuning, str):
            return PromptedModel.from_config(
                stored, run_code=config.task.run_code, device=config.device
            )
        named = str(own.name), own.revision, own.pooling, own.input_prefix, own.dtype
        if stored:
            self._backbones[named] = reopen_backbone(stored["backbone"], config.device)
        elif named not in self._backbones:
            self._backbones[named] = open_backbone(*named, device=config.device)
        return PromptedModel.from_pretrained(
            self._backbones[named],
            self._specs,
            tuning=self._tuning,
            tuning_options=own.options,
            prefix_length=own.prefix_length,
            invariant_share=own.invariant_share,
            closed_form_head=config.head.closed_form,
            seed=config.seed,
            run_code=config.task.run_code,
        )

    def _operators(self) -> dict[str, Operator]:
        """Those of the search and of the strategy, less any whose extra is not installed."""
        options, search = self.config.strategy.operators, self.config.search
        named = [name for name, own in options.items() if own.get("strength") != 0]
        usable, left_out = {}, dict[str, list[str]]()
        for name in dict.fromkeys([*(search.operators if search.trials else ()), *named]):
            key = f"strategy.operators.{name}"
            try:
                usable[name] = self.objects.get(key) or built(
                    key, operators, name, options.get(name, {})
                )
            except MissingDependencyError as error:
                left_out.setdefault(str(error), []).append(name)
        for reason, missing in left_out.items():
            notify(f"Left out the operator(s) {', '.join(missing)}. {reason}", ConfigWarning)
        return usable

    def _build_stages(self) -> list[Stage]:
        head = self.config.head
        transfer = self.config.transfer
        model = self.config.model
        if head.threshold and not head.calibrate:
            raise ConfigError("head.threshold needs head.calibrate=true.")
        rivals = rival_stages(self.config)
        stages: list[Stage] = []
        if transfer.run:
            stages.append(Transfer(transfer.run, keep=transfer.keep, freeze=transfer.freeze))
        stages += rivals
        stages.append(
            ClosedFormHead(
                head.penalty,
                split=head.split,
                independence=head.independence,
                invariant_width=head.invariant_width,
                search=head.search,
                terms=self._terms,
                names=head.names,
            )
        )
        if head.self_training:
            stages.append(SelfTraining())
        if model.respell:
            stages.append(Respelling(glossary=model.glossary))
        if head.calibrate:
            stages.append(
                Calibration(threshold=head.threshold, threshold_labels=head.threshold_labels)
            )
        if head.refit:
            stages.append(Refit())
        return stages

    def _task_specs(self) -> dict[str, TaskSpec]:
        specs = {}
        for name, seen in task_configs(self.config).items():
            options: dict[str, Any] = dict(seen.task.options)
            options["max_length"] = seen.data.max_length
            options["both_ends"] = seen.data.both_ends
            if seen.task.label_words:
                options["label_words"] = seen.task.label_words
            specs[name] = TaskSpec.of(self.corpora[name], seen.task.name, **options)
        return specs

    def _check_budget(self) -> None:
        corpora = self.corpora.values()
        has_rows = all(corpus.is_read_whole and not corpus.is_zero_shot for corpus in corpora)
        if not (has_rows and self.config.head.closed_form):
            raise ConfigError(
                "search.budget is for labelled rows of classification or regression, with a "
                "closed-form head. search.trials serves any task."
            )
        if ProcessGroup().size > 1:
            raise ConfigError("search.budget runs in one process. Start it without a launcher.")

    def _fill_from_data(self) -> None:
        model, train, corpora = self.config.model, self.config.train, self.corpora.values()
        if model.name is None:
            choice = suited_backbone(corpora)
            model.name = choice.name
            logging.getLogger("arpo").info(f"The model is {choice.name}, {choice.reason}.")
        has_head = self.config.head.closed_form and all(corpus.is_read_whole for corpus in corpora)
        size = train.batch_size * train.accumulate
        if train.steps is None and model.name == READING_BACKBONE and not has_head:
            train.steps = default_steps(corpora, size, from_scratch=False, passes=1)
        elif train.steps is None:
            tuning = self.objects.get("model.tuning") or tunings.get(model.tuning)
            fewest_rows = getattr(tuning, "fewest_rows", 0)
            train.steps = default_steps(
                corpora, size, from_scratch=not has_head, fewest_rows=fewest_rows
            )


def fill_from_tuning(config: Config, objects: Mapping[str, Any]) -> None:
    """Its learning rates, where they are unset, and for a built one its name and length."""
    model, train = config.model, config.train
    if "length" in model.options:
        raise ConfigError("Set model.prefix_length, and not model.options.length.")
    if (tuning := objects.get("model.tuning")) is None:
        tunings.check_options(model.tuning, model.options)
    else:
        model.tuning = tunings.name_of(tuning) or model.tuning
        model.prefix_length = tuning.length or model.prefix_length
    kind = tuning or tunings.get(model.tuning)
    train.lr = getattr(kind, "learning_rate", 0.01) if train.lr is None else train.lr
    if train.head_lr_factor is None:
        train.head_lr_factor = getattr(kind, "head_lr_factor", 1.0)


def _corpus(
    config: Config, objects: Mapping[str, Any], prefix: str, guesses: Mapping[str, Any]
) -> Corpus:
    """`guesses` are for the `data` keys that are unset."""
    data = dict(vars(config.data))
    data |= {key: guess for key, guess in guesses.items() if data[key] is None}
    if not (data["source"] or data["label_names"]):
        advice = (
            f"Set {prefix}data.source." if prefix else "Pass --source FILE, or set data.source."
        )
        raise ConfigError(f"There is nothing to train on. {advice}")
    same = (*READING_KEYS, "hold_out", "validation", "shots", "pseudo_domains", "template")
    kind: Any = config.task.name and tasks.get(config.task.name)
    return read_corpus(
        **{
            key: objects.get(f"{prefix}data.{key}", data[key])
            for key in ("source", "target", "unlabelled")
        },
        **{key: data[key] for key in same},
        separate_copies=config.data.separate_copies,
        label_names=config.data.label_names,
        label_map=config.data.label_map,
        label_words=config.task.label_words,
        target_template=config.data.target_template,
        test=config.search.holdout if config.search.trials else 0.0,
        task=kind and kind.layout,
        seed=config.seed,
    )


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
