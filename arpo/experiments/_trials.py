"""Trains and scores one trial at a time, in this process and any that were launched with it."""

import contextlib
import copy
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from arpo.errors import TrainingError
from arpo.evaluation import Predictor, search_scores
from arpo.experiments._loss_settings import with_settings
from arpo.experiments._strategies import Plan
from arpo.experiments._warmup import SharedWarmup
from arpo.optim import ProcessGroup
from arpo.perturb import Operator, Strategy
from arpo.runs import Checkpoint
from arpo.training import Outcome, Trainer, TrainingArguments, validation_predictor


class Request(NamedTuple):
    """A trial to run."""

    number: int
    plan: Plan
    share: float  # of the steps after the gate opens. Below 1, it is a short trial.
    name: str  # for progress and trackers


Results = Iterator[tuple[Request, Outcome | Exception]]
RunAll = Callable[[Iterable[Request]], Results]


class TrialRunner:
    """Runs each trial as a copy of `start`, with a plan's strategy.

    Args:
        start: A trainer that is prepared, and has taken no step.
        operators: All that a plan may name.
        forks: Whether trials share the steps before their gate opens.
    """

    def __init__(self, start: Trainer, operators: Mapping[str, Operator], forks: bool) -> None:
        self._start = start
        self._operators = operators
        self._forks = forks
        self._weights = start.model.trained_weights()
        self._warmup: SharedWarmup | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A Ray worker builds the trainer again, without its callbacks and its folder."""
        start = self._start
        trainer_arguments = {
            "model": start.model,
            "corpus": start.corpora,
            "args": self._args,
            "gate": start.gate,
            "disentanglement": start.disentanglement,
            "stages": start.stages,
        }
        return _runner_in_a_worker, (trainer_arguments, self._operators, self._forks)

    def trainer_for(self, plan: Plan) -> Trainer:
        start = self._start
        if "invariant_share" in plan.settings:
            model = start.model.untrained(invariant_share=plan.settings["invariant_share"])
        else:
            model = start.model.untrained()
        model.load_trained_weights(self._weights)
        operators = {}
        for name, strength in plan.operators.items():
            operators[name] = copy.copy(self._operators[name])
            operators[name].strength = strength
        gate: Any = copy.deepcopy(start.gate)
        if plan.theta is not None:
            gate.threshold = plan.theta
        terms = start.disentanglement
        if terms and plan.settings:
            terms = with_settings(terms, plan.settings)
        return Trainer(
            model,
            start.corpora,
            replace(self._args, alpha=plan.alpha),
            strategy=Strategy(operators),
            gate=gate,
            disentanglement=terms,
            stages=start.stages,
            callbacks=start.callbacks,
        )

    def run_all(self, requests: Iterable[Request]) -> Results:
        """For the first process. The others train along with it in `follow`."""
        for request in requests:
            try:
                ProcessGroup().broadcast(request._asdict() | {"plan": asdict(request.plan)})
                yield request, self.run(request)
            except TrainingError as error:
                yield request, error

    def follow(self) -> None:
        """For every process but the first. It returns once that one calls `release_followers`."""
        while message := ProcessGroup().broadcast():
            message["plan"] = Plan(**message["plan"])
            with contextlib.suppress(TrainingError):  # the first process gets it too
                self.run(Request(**message))

    def release_followers(self) -> None:
        ProcessGroup().broadcast(None)

    def run(self, request: Request) -> Outcome:
        plan = request.plan
        trainer = self.trainer_for(plan)
        key = f"{request.number} {request.share}"
        checkpoint = Checkpoint(self._start.folder, key, trainer.args.save_every)
        highest_theta = None
        has_resumed = trainer.loop.resume(checkpoint)
        if self._forks and not has_resumed:
            if self._warmup is None:
                clean = self.trainer_for(plan.without_operators())
                self._warmup = SharedWarmup(clean, self._start.folder)
            self._warmup.fork(trainer, request.share, request.name)
            if not trainer.loop.perturbs and plan.theta is not None:
                highest_theta = self._warmup.highest_threshold(trainer.gate)
        outcome = trainer.tune(request.name, checkpoint)
        scores = {} if ProcessGroup().rank else _validation_scores(trainer)
        outcome.record.update(
            strategy=asdict(plan),
            scores=scores | outcome.record["scores"],
            highest_theta=highest_theta,
            work=trainer.model.tokens_seen,
            shared_work=trainer.loop.counts.shared_tokens,
        )
        return outcome

    @property
    def _args(self) -> TrainingArguments:
        """The start's arguments, with what its folder has settled."""
        start = self._start
        return replace(start.args, steps=start.context.steps, mixed_precision=start.loop.precision)


def _runner_in_a_worker(
    trainer_arguments: Mapping[str, Any], operators: Mapping[str, Operator], forks: bool
) -> TrialRunner:
    return TrialRunner(Trainer(**trainer_arguments), operators, forks)


def _validation_scores(trainer: Trainer) -> dict[str, float]:
    by_task = []
    for task, corpus in trainer.corpora.items():
        predictor = validation_predictor(Predictor.of(trainer.model, task), corpus, trainer.args)
        by_task.append(search_scores(predictor, corpus.validation))
    return {name: statistics.fmean(scores[name] for scores in by_task) for name in by_task[0]}
