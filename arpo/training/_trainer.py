"""`Trainer`: the stages, the tuning between them, and the folder that lets it resume."""

import contextlib
import dataclasses
import logging
import os
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from arpo._component import describe, rebuilt
from arpo.data import Corpus
from arpo.errors import ConfigError, ConfigWarning, notify, require
from arpo.evaluation import Predictor, Scoring
from arpo.gate import DynamicGate, Gate
from arpo.inference import save_model
from arpo.losses import Disentanglement
from arpo.models import PromptedModel, by_task
from arpo.optim import ProcessGroup
from arpo.perturb import Strategy
from arpo.report import write_report
from arpo.runs import FULL, MANIFEST, METRICS, REPORT, Checkpoint, RunFolder, trial_file
from arpo.training import _resuming
from arpo.training._arguments import TrainingArguments, default_steps
from arpo.training._callbacks import Callback
from arpo.training._embedding import cache_lower_states
from arpo.training._feature_cache import FeatureCache
from arpo.training._head.held_out import HeldOut
from arpo.training._head.ridge import Rows
from arpo.training._loss import StepBatch, Terms
from arpo.training._metrics import run_metrics
from arpo.training._prior import chosen_shares, set_priors
from arpo.training._stages.base import Records, Stage
from arpo.training._stages.calibration import Calibration
from arpo.training._stages.head import ClosedFormHead
from arpo.training._stages.refit import Refit
from arpo.training._stages.respelling import Respelling
from arpo.training._stages.self_training import SelfTraining, is_self_trained
from arpo.training._steps import TrainingSteps
from arpo.training._strategies import Outcome, Plan, usable_operators
from arpo.types import Example

Folder = str | os.PathLike[str]
_FEWEST_ROWS_FOR_TERMS = 4
_START_TEMPERATURE = 5.0
_ONE_TRIAL = {"trial": 0, "trials": 1, "search": None}


class Trainer(TrainingSteps):
    """Trains a `PromptedModel` in place.

    Under `accelerate launch`, every process makes the same calls, and the first writes the files.

    Args:
        model: From `PromptedModel.from_pretrained`.
        corpus: From `read_corpus`, or for several tasks a dict with the model's names.
        args: The steps, the batch size, the learning rate and so on.
        strategy: The perturbations. None trains on clean rows alone.
        gate: Says when they are on. The default is `DynamicGate(threshold=0.1, window=10)`.
        disentanglement: Terms on the DI and DS features, in every step. Its sizes are filled in.
        stages: Run in this order, before the tuning or after it. The default is `ClosedFormHead`,
            `SelfTraining`, `Respelling`, `Calibration` and `Refit`.
        callbacks: They watch.

    Attributes:
        history: Each step's terms, and the gate's weight.
        stage_records: What each stage chose, by task and then by stage.

    Example:
        >>> corpus = read_corpus(["books.tsv", "dvd.tsv"], "kitchen.tsv")
        >>> model = PromptedModel.from_pretrained("intfloat/e5-small-v2", corpus)
        >>> strategy = Strategy([operators.create("fgsm", strength=0.02, norm="l2")])
        >>> trainer = Trainer(model, corpus, TrainingArguments(steps=3), strategy=strategy)
        >>> trainer.train()
        >>> trainer.save("runs/mine", trainer.evaluate())
        >>> arpo.load("runs/mine").labels
        ['Bad', 'Good']
    """

    def __init__(
        self,
        model: PromptedModel,
        corpus: Corpus | Mapping[str, Corpus],
        args: TrainingArguments | None = None,
        *,
        strategy: Strategy | None = None,
        gate: Gate | None = None,
        disentanglement: Disentanglement | None = None,
        stages: Sequence[Stage] | None = None,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self.model, self.corpora = model, by_task(corpus)
        self.args = args = args or TrainingArguments()
        operators = usable_operators(strategy.operators if strategy else {}, self.corpora)
        self.strategy, self.disentanglement = Strategy(operators), disentanglement
        # The gate's own threshold of 0.3 is never reached on a hard task.
        self.gate = gate or DynamicGate(threshold=0.1, window=10)
        usual = ClosedFormHead(), SelfTraining(), Respelling(), Calibration(), Refit()
        self.stages = list(usual if stages is None else stages)
        self._has_usual_stages = stages is None
        self._began_in_format_2 = False
        self.callbacks = [] if ProcessGroup().rank else list(callbacks)
        self.stage_records: dict[str, Records] = {name: {} for name in self.corpora}
        self._out_of_fold: dict[str, Rows] = {}  # the closed-form head's scores, by task
        self._before_refit: dict[str, dict[str, Tensor]] = {}  # each readout's weights
        self.folder: RunFolder | None = None  # while it works in one, in the first process

        self._steps = self._default_steps() if args.steps is None else args.steps
        self._precision = args.mixed_precision
        self._outcome: dict[str, Any] | None = None
        self._choice: dict[str, Any] = dict(_ONE_TRIAL)
        self._search: Mapping[str, Any] | None = None  # the settings of one that did the training
        self._caches = {
            name: FeatureCache(model, name, corpus.train[:2], lambda: self._untuned)
            for name, corpus in self.corpora.items()
        }
        self._untuned_model: PromptedModel | None = None
        self._check()
        for name in model.tasks_with_readouts:
            self.gate.start_from(model.tasks[name].untrained_loss or 0.0, task=name)
        self._set_up()

    def train(self, folder: Folder | None = None) -> None:
        """Runs the stages and the tuning.

        Args:
            folder: The work is saved there as it goes, and the same call resumes it. A folder that
                holds a search, or a training with other settings or data, is refused.
        """
        with self._working_in(folder):
            self._prepare()
            stored = ProcessGroup().broadcast(self.folder and Outcome.read(self.folder, 0))
            checkpoint = Checkpoint(self.folder, "0 1.0", self.args.save_every)
            if stored:
                outcome = Outcome(*stored)
            else:
                self._resume(checkpoint)
                outcome = self._tune("Training", checkpoint)
                if self.folder:
                    outcome.write(self.folder, 0)
            checkpoint.clear()
            self._finish(outcome)

    def evaluate(
        self,
        scoring: Scoring | None = None,
        *,
        attack_sources: bool = True,
        probes: bool = True,
        baseline: bool = True,
    ) -> dict[str, Any]:
        """What a run's metrics.json holds: each domain's scores, and how the model came about.

        Args:
            scoring: For the targets. By default 60 rows of each face the text suite.
            attack_sources: Whether the sources' held-out rows face the suite too.
            probes: Whether the features are probed and projected.
            baseline: Whether a closed-form head on the frozen backbone is scored too.
        """
        require(self._outcome is not None, "There is nothing to evaluate yet. Call train() first.")
        scoring = scoring or Scoring(suite_rows=60, seed=self.args.seed)
        return run_metrics(self, scoring, attack_sources, probes, baseline)

    def save(self, folder: Folder, metrics: Mapping[str, Any] | None = None) -> None:
        """Writes a run that `arpo.load` opens. With `metrics` from `evaluate`, it has a report.

        A folder that holds another training is refused.
        """
        if ProcessGroup().rank:
            return
        has_trained = self._outcome is not None or self.step > 0
        require(has_trained, "There is nothing to save yet. Call train() first.")
        with self._working_in(folder, self._search):
            assert self.folder
            self._write(self.folder, metrics)

    def predictor(self, task: str) -> Predictor:
        """For a stage or a callback: the model as it is now.

        It runs the backbone once for each text, until the next step. If you change a weight
        yourself, other than the head's, ask for a new one.
        """
        return self._caches[task].predictor()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """From `state_dict()` of a trainer that was built in the same way."""
        super().load_state_dict(state)
        self._forget_features()

    def progress(self, stage: str, done: int, total: int) -> None:
        """Tells the callbacks how far the work is."""
        for callback in self.callbacks:
            callback.on_progress(stage, done, total)

    def log(self, group: str, values: Mapping[str, Any], step: int) -> None:
        """Passes figures to the callbacks."""
        for callback in self.callbacks:
            callback.on_log(group, values, step)

    def _default_steps(self, **options: int) -> int:
        size = self.args.batch_size * self.args.accumulate
        from_scratch = len(self.model.readouts) < len(self.model.tasks)
        options["fewest_rows"] = self.model.tuning.fewest_rows
        return default_steps(self.corpora.values(), size, from_scratch=from_scratch, **options)

    def _set_up(self) -> None:
        if self.disentanglement:
            self.model.split_features()
        if self.args.checkpointing:
            self.model.recompute_layers()
        for stage in self.stages:
            stage.setup(self)
        self._reset()

    def _take_defaults_of_format_2(self, manifest: Mapping[str, Any]) -> None:
        """So that a program which left them unset resumes the training that it began."""
        self._began_in_format_2 = True
        self.model.rebuild_as(manifest)
        self._untuned_model = None
        if self.args.steps is None:
            self._steps = self._default_steps(passes=1)
        self.args = dataclasses.replace(
            self.args, prior=bool(self.args.prior), even_labels=True, start_temperature=1.0
        )
        if self._has_usual_stages:
            self.stages = [stage for stage in self.stages if not isinstance(stage, Refit)]
        self.stages = [
            rebuilt(stage, names=False) if type(stage) is ClosedFormHead else stage
            for stage in self.stages
        ]
        self._set_up()

    def _cache_lower_states(self, task: str, rows: Sequence[Example]) -> None:
        """Several processes would each have to cache every row, which costs more than it saves."""
        if rows and self.model.halves and ProcessGroup().size == 1:
            cache_lower_states(Predictor.of(self.model, task), rows, self.progress)

    @property
    def _untuned(self) -> PromptedModel:
        if self._untuned_model is None:
            changes: dict[str, Any] = {"tuning": "none", "tuning_options": {}}
            self._untuned_model = self.model.untrained(**changes, closed_form_head=True)
            self._untuned_model.cut_at(self.model.tuning.frozen_layers)
        return self._untuned_model

    def _held_out(self, task: str) -> HeldOut:
        """For a stage after the tuning."""
        kept = (self._outcome or {}).get("kept")
        is_tuned = bool(self.history) and (kept is None or kept["step"] > 0)
        return HeldOut.of(
            self.predictor(task),
            self.corpora[task],
            self._out_of_fold.get(task),
            is_tuned=is_tuned or is_self_trained(self, task),
            balanced=self.args.balanced,
        )

    def _check(self) -> None:
        model, tasks = self.model, self.model.tasks
        require(list(self.corpora) == list(tasks), f"Pass a corpus for each of {list(tasks)}.")
        ProcessGroup().require_even_shares(self.args.batch_size)
        for name, corpus in self.corpora.items():
            require(
                corpus.labels == list(tasks[name].labels) or not tasks[name].labels,
                f"The model has the labels {tasks[name].labels}, and the corpus {corpus.labels}.",
            )
            if corpus.is_zero_shot and (self._steps or name not in model.tasks_with_readouts):
                raise ConfigError(
                    "A model from data.label_names alone is a closed-form head, with no tuning. "
                    "Pass a source, or leave method, train.steps and task.label_words unset."
                )
        chosen_shares(model, self.corpora, self.args)
        tuned = len(model.trained_parameters()) > len(model.head_parameters)
        if not (tuned or model.readouts or (self._steps and model.head_parameters)):
            raise ConfigError(
                "Nothing would be learnt. Only classification with no label words, and regression, "
                "have a closed-form head (head.closed_form). Choose another method, such as lora."
            )
        if self.disentanglement and self.args.batch_size < _FEWEST_ROWS_FOR_TERMS:
            raise ConfigError(
                "The disentanglement terms compare rows, so train.batch_size must be "
                f"{_FEWEST_ROWS_FOR_TERMS} or more, got {self.args.batch_size}."
            )

    def _write(self, folder: RunFolder, metrics: Mapping[str, Any] | None) -> None:
        trial = self._choice["trial"]
        if self._outcome:
            _resuming.require_same_steps(folder, trial, self._outcome)
        # Without its metrics a run is unfinished, so they never describe another model.
        folder.remove(METRICS, REPORT)
        if self._outcome:
            folder.write_json(trial_file(trial, FULL), self._outcome)
        save_model(self.model, folder)
        _resuming.store_precision(folder, self._precision)
        if metrics:
            folder.write_json(METRICS, metrics)
            write_report(folder)

    @contextlib.contextmanager
    def _working_in(
        self, path: Folder | None, search: Mapping[str, Any] | None = None
    ) -> Iterator[None]:
        """`search` describes the `StrategySearch` whose work this is."""
        if path is not None and self._outcome is None and not self.step:
            earlier = None if ProcessGroup().rank else _resuming.manifest_of_format_2(path)
            earlier = ProcessGroup().broadcast(earlier)
            if earlier:
                self._take_defaults_of_format_2(earlier)
        if path is None or ProcessGroup().rank:
            yield
            return
        folder = path if isinstance(path, RunFolder) else RunFolder(path)
        config = self.model.get_config()
        with contextlib.ExitStack() as stack:
            if not folder.is_claimed:
                data = [sha for corpus in self.corpora.values() for sha in corpus.fingerprints]
                settings = describe(self._settings(config))
                if search:
                    settings["search"] = search
                stack.enter_context(folder.claimed("fit", settings, data))
                _resuming.require_same_kind(folder, searched=search is not None)
            if not folder.has(MANIFEST):
                folder.update_manifest(config)
            stack.callback(setattr, self, "folder", self.folder)
            self.folder = folder
            yield

    def _settings(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that must match for a run to resume.

        One that a stored run lacks is not compared, at the top level or among options.
        """
        splits = ([row.text for row in corpus.train] for corpus in self.corpora.values())
        model = {key: config[key] for key in ("backbone", "tuning", "closed_form_head", "seed")}
        options = dataclasses.asdict(self.args) | {"save_every": None}
        if options["mixed_precision"] == "auto":  # as folders from before that default have it
            options["mixed_precision"] = "none"
        options["prior"] = self.args.prior is not False
        balance = options.pop("balance")
        if balance != "sum":  # older folders summed, and do not say so
            model["balance"] = balance
        specs = self.model.specs.values()
        return {
            "made_by": "Trainer",
            "model": model,
            "tuning_options": {
                k: v for k, v in config["tuning_options"].items() if k != "invariant_share"
            },
            "tasks": [(spec.task, spec.options, spec.max_length) for spec in specs],
            "split": [zlib.crc32(ascii(texts).encode()) for texts in splits],
            "training_options": options,
            "mixed_precision": self.args.mixed_precision,
            "strategy": self.strategy,
            "gate": self.gate,
            "disentanglement": self.disentanglement,
            "stages": self.stages,
            "began_in_format_2": self._began_in_format_2,
        }

    def _prepare(self, search: Mapping[str, Any] | None = None) -> None:
        precision = _resuming.precision_to_use(self.args.mixed_precision, self.model, self.folder)
        self._precision = ProcessGroup().broadcast(precision)
        self._outcome = None
        self._choice = dict(_ONE_TRIAL)
        self._search = search
        set_priors(self.model, self.corpora, self.args)
        self.stage_records = {name: {} for name in self.corpora}
        self._before_refit = {}
        self._reset()
        for callback in self.callbacks:
            callback.on_train_begin(self)
        self.model.respellers.clear()
        self._give_notices()
        if self._steps:
            for task, corpus in self.corpora.items():
                self._cache_lower_states(task, [*corpus.train, *corpus.validation])
        for stage in self.stages:
            self._record(stage, stage.before_tuning(self))
        if any(not own.get_parameter("weight").any() for own in self.model.readouts.values()):
            raise ConfigError(
                "The model has a closed-form head, and no stage has fitted it. Add "
                "ClosedFormHead() to the stages, or build the model with closed_form_head=False."
            )
        self.model.tokens_seen = 0.0
        self._reset()

    def _tune(self, name: str, checkpoint: Checkpoint) -> Outcome:
        """Takes the steps that remain. `name` is the training's, for progress and logs."""
        logged, counts = 0, self._counts
        if self.step and name == "Training":
            logging.getLogger("arpo").info(f"Resuming at step {self.step + 1} of {self._steps}.")

        def on_step() -> None:
            nonlocal logged
            self.progress(name, self.step, self._steps)
            for step in range(logged, self.step):  # a forked trial brings many at once
                self.log(name, self.history[step], step)
            logged = self.step
            for callback in self.callbacks:
                callback.on_step_end(self)

        self._run(self._steps, checkpoint, on_step)
        processes, own = ProcessGroup(), [counts.clean_tokens, counts.perturbed_tokens]
        clean, more = processes.mean(torch.tensor(own, dtype=torch.float64)).tolist()
        cost = 1 + self._stretch() * more / clean if self.step else 1.0
        record = {
            "cost": cost,
            "kept": self._best.restore() if self._best and self.step else None,
            "gate": [event._asdict() for event in self.gate.events],
            "steps": self.history,
            "strategy": dataclasses.asdict(Plan.of(self.strategy, self.args.alpha, self.gate)),
            "scores": {"cost": cost},
            "short": counts.start > 0,
            "work": self.model.tokens_seen,
            "training_tokens": processes.size * (clean + more),
        }
        return Outcome(record, self.model.trained_weights())

    def _after_update(self) -> None:
        self._forget_features()
        for stage in self.stages:
            stage.after_step(self)
        self._forget_features()  # as a stage may have changed weights too

    def _forget_features(self) -> None:
        for cache in self._caches.values():
            cache.forget()

    def _start_temperature(self) -> float:
        if self.args.start_temperature is not None:
            return self.args.start_temperature
        is_calibrated = any(isinstance(stage, Calibration) for stage in self.stages)
        return _START_TEMPERATURE if is_calibrated else 1.0

    def _losses_of_stages(self, task: str) -> list[Callable[[StepBatch], Terms]]:
        return [loss for stage in self.stages if (loss := stage.loss(self, task)) is not None]

    def _finish(self, outcome: Outcome) -> None:
        self.model.load_trained_weights(outcome.weights)
        self.model.respellers.clear()
        self._outcome, self.history = outcome.record, outcome.record["steps"]
        if self.history:
            self._forget_features()
        for stage in () if ProcessGroup().rank else self.stages:
            self._record(stage, stage.after_tuning(self))
        for callback in self.callbacks:
            callback.on_train_end(self)

    def _record(self, stage: Stage, records: Records) -> None:
        for task, record in records.items():
            self.stage_records[task][stage.name] = record

    def _give_notices(self) -> None:
        for name, corpus in self.corpora.items():
            self.model.tasks[name].notify_of_cuts(
                [*corpus.train, *corpus.validation, *corpus.target]
            )
            if self.disentanglement and len(corpus.domains) == 1:
                notify(
                    "The source has one domain, so the terms that compare domains are left out. "
                    "data.unlabelled or data.pseudo_domains would give them more.",
                    ConfigWarning,
                )
            self_trains = (
                any(stage.name == SelfTraining.name for stage in self.stages)
                and name in self.model.tasks_with_readouts
                and corpus.has_classes
            )
            adapts = any(stage.reads_unlabelled for stage in self.stages)
            if corpus.unlabelled and not (self_trains or adapts or self.disentanglement):
                notify(
                    "data.unlabelled is unused. It serves head.self_training, in classification "
                    "from a closed-form head, and any term with a weight, as in loss.invariant=0.1.",
                    ConfigWarning,
                )
