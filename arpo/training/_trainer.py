"""`Trainer`: runs the stages, and the tuning between them."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from arpo._component import describe, rebuilt
from arpo.data import Corpus
from arpo.errors import require
from arpo.evaluation import Predictor, Scoring
from arpo.gate import Gate
from arpo.inference import save_model
from arpo.losses import Disentanglement
from arpo.models import PromptedModel, by_task
from arpo.optim import ProcessGroup
from arpo.perturb import Strategy
from arpo.report import write_report
from arpo.runs import (
    FULL,
    METRICS,
    REPORT,
    Checkpoint,
    EarlierDefaults,
    RunFolder,
    earlier_defaults,
    earlier_term_options,
    trial_file,
)
from arpo.training._arguments import TrainingArguments
from arpo.training._callbacks import Callback
from arpo.training._checks import check_training, give_notices, require_fitted_heads
from arpo.training._defaults import default_gate, default_scoring, default_steps
from arpo.training._embedding import cache_lower_states
from arpo.training._feature_cache import FeatureCache
from arpo.training._loop import GateInput, TrainingLoop
from arpo.training._metrics import run_metrics
from arpo.training._operators import usable_operators
from arpo.training._outcome import Outcome, Selection
from arpo.training._prior import set_priors
from arpo.training._resuming import (
    claimed_for,
    precision_to_use,
    require_same_steps,
    settings_to_match,
    store_precision,
)
from arpo.training._stage import Records, Stage, StageContext
from arpo.training._stages.calibration import Calibration
from arpo.training._stages.head import ClosedFormHead
from arpo.training._stages.refit import Refit
from arpo.training._stages.respelling import Respelling
from arpo.training._stages.self_training import SelfTraining
from arpo.training._stages.trust import Trust
from arpo.training._wrong_labels import write_wrong_labels

Folder = str | os.PathLike[str]
_START_TEMPERATURE = 5.0
_CHECKPOINT_KEY = "0 1.0"  # trial 0, in full


class Trainer:
    """Trains a `PromptedModel` in place.

    Under `accelerate launch`, every process makes the same calls, and the first writes the files.

    `train` is `prepare`, `tune` and `finish`, inside `working_in`. Call those yourself to put
    something else in place of the one tuning, as `StrategySearch` does.

    Args:
        model: From `PromptedModel.from_pretrained`.
        corpus: From `read_corpus`, or for several tasks a dict with the model's names.
        args: The steps, the batch size, the learning rate and so on.
        strategy: The perturbations. None trains on clean rows alone.
        gate: Says when they are on. The default is `DynamicGate(threshold=0.1, window=10)`.
        disentanglement: Terms on the DI and DS features, in every step. Its sizes are filled in.
        stages: Run in this order, before the tuning or after it. The default is `ClosedFormHead`,
            `SelfTraining`, `Respelling`, `Calibration`, `Trust` and `Refit`.
        callbacks: Objects that watch the training.

    Attributes:
        context: What the stages are given.
        loop: Takes the optimiser steps.
        record: Once it is trained, the tuning's steps, cost and kept state, as JSON.
        folder: The folder that it is working in, if any. Only the first process has one.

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

    context: StageContext
    loop: TrainingLoop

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
        self.model = model
        self.corpora: dict[str, Corpus] = by_task(corpus)
        self.args = args or TrainingArguments()
        operators = strategy.operators if strategy else {}
        self.strategy = Strategy(usable_operators(operators, self.corpora))
        self.gate = gate or default_gate()
        self.disentanglement = disentanglement
        self._has_default_stages = stages is None
        if stages is None:
            stages = [
                ClosedFormHead(),
                SelfTraining(),
                Respelling(),
                Calibration(),
                Trust(),
                Refit(),
            ]
        self.stages = list(stages)
        self.callbacks = [] if ProcessGroup().rank else list(callbacks)
        self.folder: RunFolder | None = None
        self.record: dict[str, Any] | None = None
        self._selection = Selection()
        self._earlier: EarlierDefaults | None = None
        self._set_up()
        for task in model.tasks_with_readouts:
            self.gate.start_from(model.tasks[task].untrained_loss or 0.0, task=task)

    @property
    def history(self) -> list[dict[str, float]]:
        """Each step's terms, and the gate's weight."""
        return self.loop.history

    @property
    def step(self) -> int:
        """How many steps are done."""
        return self.loop.step

    @property
    def stage_records(self) -> dict[str, Records]:
        """What each stage chose, by task and then by stage."""
        return self.context.stage_records

    def train(self, folder: Folder | None = None) -> None:
        """Runs the stages and the tuning.

        Args:
            folder: The work is saved there as it goes, and the same call resumes it. A folder that
                holds a search, or a training with other settings or data, is refused.
        """
        with self.working_in(folder):
            self.prepare()
            checkpoint = Checkpoint(self.folder, _CHECKPOINT_KEY, self.args.save_every)
            stored = Outcome.read(self.folder, 0) if self.folder else None
            stored = ProcessGroup().broadcast(stored)
            if stored:
                outcome = Outcome(*stored)
            else:
                if self.loop.resume(checkpoint):
                    message = f"Resuming at step {self.step + 1} of {self.context.steps}."
                    logging.getLogger("arpo").info(message)
                outcome = self.tune("Training", checkpoint)
                if self.folder:
                    outcome.write(self.folder, 0)
            checkpoint.clear()
            self.finish(outcome)

    def evaluate(
        self,
        scoring: Scoring | None = None,
        *,
        attack_sources: bool = True,
        probes: bool = True,
        baseline: bool = True,
    ) -> dict[str, Any]:
        """Returns what a run's metrics.json holds: each domain's scores, and the model's making.

        Args:
            scoring: For the targets. By default 60 rows of each face the text suite.
            attack_sources: Whether the sources' held-out rows face the suite too.
            probes: Whether the features are probed and projected.
            baseline: Whether a closed-form head on the frozen backbone is scored too.
        """
        require(self.record is not None, "There is nothing to evaluate yet. Call train() first.")
        return run_metrics(
            self.context,
            self.record or {},
            self._selection,
            scoring or default_scoring(seed=self.args.seed),
            attack_sources=attack_sources,
            probes=probes,
            baseline=baseline,
        )

    def save(self, folder: Folder, metrics: Mapping[str, Any] | None = None) -> None:
        """Writes a run that `arpo.load` opens. With `metrics` from `evaluate`, it has a report.

        A folder that holds another training is refused.
        """
        if ProcessGroup().rank:
            return
        require(self._has_begun, "There is nothing to save yet. Call train() first.")
        trial = self._selection.trial
        with self.working_in(folder, self._selection.settings):
            assert self.folder
            if self.record:
                require_same_steps(self.folder, trial, self.record)
            # Without its metrics a run is unfinished, so they never describe another model.
            self.folder.remove(METRICS, REPORT)
            if self.record:
                self.folder.write_json(trial_file(trial, FULL), self.record)
            save_model(self.model, self.folder)
            store_precision(self.folder, self.loop.precision)
            if metrics:
                write_wrong_labels(self.context, self.folder)
                self.folder.write_json(METRICS, metrics)
                write_report(self.folder)

    def predictor(self, task: str) -> Predictor:
        """Returns the model as it is now, for one task.

        It runs the backbone once for each text, until the next step. If you change a weight
        yourself, other than the head's, ask for a new one.
        """
        return self.context.predictor(task)

    def training_step(self) -> GateInput:
        """Takes one optimiser step, and appends its terms to `history`."""
        return self.loop.training_step()

    def state_dict(self) -> dict[str, Any]:
        """Returns a copy of all that the steps so far have changed."""
        return self.loop.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Takes the `state_dict()` of a trainer that was built in the same way."""
        self.loop.load_state_dict(state)

    def progress(self, stage: str, done: int, total: int) -> None:
        """Tells the callbacks how far the work is."""
        for callback in self.callbacks:
            callback.on_progress(stage, done, total)

    def log(self, group: str, values: Mapping[str, Any], step: int) -> None:
        """Passes figures to the callbacks."""
        for callback in self.callbacks:
            callback.on_log(group, values, step)

    @contextlib.contextmanager
    def working_in(
        self, folder: Folder | None, search: Mapping[str, Any] | None = None
    ) -> Iterator[None]:
        """Locks a folder for this training, and sets `self.folder` within the block.

        Args:
            folder: One that is unused, or holds this training. None works in memory.
            search: The settings of whatever chooses among several tunings, if anything does.
        """
        processes = ProcessGroup()
        if folder is not None and not self._has_begun:
            earlier = processes.broadcast(None if processes.rank else earlier_defaults(folder))
            if earlier:
                self._take_defaults(EarlierDefaults(*earlier))
            options = processes.broadcast(None if processes.rank else earlier_term_options(folder))
            if options and self.disentanglement:
                self.disentanglement = rebuilt(self.disentanglement, **options)
                self.loop = self._new_loop(self.args.mixed_precision)
        if folder is None or processes.rank:
            yield
            return
        outer_folder = self.folder
        with claimed_for(self.model, self.corpora, folder, self._settings, search) as self.folder:
            try:
                yield
            finally:
                self.folder = outer_folder

    def prepare(self) -> None:
        """Runs the stages that come before the tuning, and goes back to step 0."""
        precision = precision_to_use(self.args.mixed_precision, self.model, self.folder)
        precision = ProcessGroup().broadcast(precision)
        self.record = None
        self._selection = Selection()
        set_priors(self.model, self.corpora, self.args)
        self.context = self._new_context(self.context.features)
        self.loop = self._new_loop(precision)
        for callback in self.callbacks:
            callback.on_train_begin(self)
        self.model.respellers.clear()
        self.model.limits.clear()
        give_notices(self.context, has_terms=self.disentanglement is not None)
        if self.context.steps:
            for task, corpus in self.corpora.items():
                rows = [*corpus.train, *corpus.validation]
                cache_lower_states(Predictor.of(self.model, task), rows, self.progress)
        for stage in self.stages:
            self._keep_records(stage, stage.before_tuning(self.context))
        require_fitted_heads(self.context)
        self.model.tokens_seen = 0.0
        self.loop = self._new_loop(precision)

    def tune(self, name: str, checkpoint: Checkpoint) -> Outcome:
        """Takes the steps that remain. Progress and logs go under `name`."""
        logged = 0

        def on_step() -> None:
            nonlocal logged
            self.progress(name, self.step, self.context.steps)
            for step in range(logged, self.step):  # a loaded state brings many at once
                self.log(name, self.history[step], step)
            logged = self.step
            for callback in self.callbacks:
                callback.on_step_end(self)

        return self.loop.run(checkpoint, on_step)

    def finish(self, outcome: Outcome, selection: Selection | None = None) -> None:
        """Gives the model the outcome's weights, and runs the stages that come after the tuning."""
        self.model.load_trained_weights(outcome.weights)
        self.model.respellers.clear()
        self.model.limits.clear()
        self.record = outcome.record
        self._selection = selection or Selection()
        self.loop.history = outcome.record["steps"]
        self.context.step = self.step
        self.context.history = self.history
        if self.step:
            self.context.features.forget()
            kept = outcome.record.get("kept")
            for head in self.context.heads.values():
                head.is_tuned = kept is None or kept["step"] > 0
        if not ProcessGroup().rank:
            for stage in self.stages:
                self._keep_records(stage, stage.after_tuning(self.context))
        for callback in self.callbacks:
            callback.on_train_end(self)

    @property
    def _has_begun(self) -> bool:
        return self.record is not None or self.step > 0

    def _set_up(self) -> None:
        self.context = self._new_context(FeatureCache(self.model, self.corpora))
        check_training(
            self.context,
            has_operators=len(self.strategy) > 0,
            has_terms=self.disentanglement is not None,
        )
        if self.disentanglement:
            self.model.split_features()
        if self.args.checkpointing:
            self.model.recompute_layers()
        for stage in self.stages:
            stage.setup(self.context)
        self.loop = self._new_loop(self.args.mixed_precision)

    def _new_context(self, features: FeatureCache) -> StageContext:
        return StageContext(
            model=self.model,
            corpora=self.corpora,
            args=self.args,
            stages=self.stages,
            steps=self._steps(),
            progress=self.progress,
            log=self.log,
            features=features,
            folder=self.folder,
        )

    def _new_loop(self, precision: str) -> TrainingLoop:
        temperature = self.args.start_temperature
        if temperature is None:
            is_calibrated = any(isinstance(stage, Calibration) for stage in self.stages)
            temperature = _START_TEMPERATURE if is_calibrated else 1.0
        return TrainingLoop(
            self.context,
            strategy=self.strategy,
            gate=self.gate,
            disentanglement=self.disentanglement,
            precision=precision,
            start_temperature=temperature,
        )

    def _steps(self) -> int:
        if self.args.steps is not None:
            return self.args.steps
        options: dict[str, Any] = {
            "has_fitted_head": len(self.model.readouts) == len(self.model.tasks),
            "has_label_words": all(head.kind == "words" for head in self.model.heads),
            "fewest_rows": self.model.tuning.fewest_rows,
            "backbone": self.model.backbone.name,
        }
        if self._earlier:
            options |= self._earlier.step_options
        rows_per_step = self.args.batch_size * self.args.accumulate
        return default_steps(self.corpora.values(), rows_per_step, **options)

    def _take_defaults(self, earlier: EarlierDefaults) -> None:
        """Fills what the caller left unset as the release that began the folder did."""
        self._earlier = earlier
        self.model.take_defaults(earlier.tuning, earlier.tuning_options, earlier.tasks)
        unset = {
            name: value
            for name, value in earlier.arguments.items()
            if getattr(self.args, name) is None
        }
        self.args = dataclasses.replace(self.args, **unset)
        stages = []
        for stage in self.stages:
            if self._has_default_stages and stage.name in earlier.later_stages:
                continue
            if type(stage) is ClosedFormHead:
                stage = rebuilt(stage, **earlier.head_options)
            elif stage.name in earlier.rival_options:
                stage = rebuilt(stage, **earlier.rival_options[stage.name])
            stages.append(stage)
        self.stages = stages
        self._set_up()

    def _settings(self) -> dict[str, Any]:
        """Returns the settings that must match for a run to resume."""
        parts = {
            "strategy": self.strategy,
            "gate": self.gate,
            "disentanglement": self.disentanglement,
            "stages": self.stages,
            "began_in_format_2": self._earlier is not None,
        }
        return describe(settings_to_match(self.model, self.corpora, self.args) | parts)

    def _keep_records(self, stage: Stage, records: Records) -> None:
        for task, record in records.items():
            self.stage_records[task][stage.name] = record
