"""Trains and scores one trial at a time, in this process and any that were launched with it."""

import contextlib
import copy
import statistics
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from arpo._component import rebuilt
from arpo.errors import TrainingError
from arpo.evaluation import Predictor, search_scores
from arpo.losses import (
    AdaptiveTemperature,
    ContrastiveLoss,
    Disentanglement,
    QuantileMiner,
    TermWeights,
)
from arpo.models import PromptedModel
from arpo.optim import ProcessGroup
from arpo.perturb import Operator, Strategy
from arpo.runs import Checkpoint
from arpo.training._prior import validation_predictor
from arpo.training._strategies import Outcome, Plan
from arpo.training._trainer import Trainer
from arpo.training._warmup import SharedWarmup

# The ranges of the paper's appendix B.4.2, with every weight allowed down to 0.
LOSS_RANGES = {
    "invariant": (0.0, 1.0),
    "specific": (0.0, 1.0),
    "orthogonality": (0.0, 0.5),
    "contrastive": (0.0, 0.3),
    "conditional": (0.0, 0.2),
    "temperature": (0.01, 0.2),
    "positive_quantile": (0.1, 0.9),
    "negative_quantile": (0.1, 0.9),
    "invariant_share": (0.1, 0.9),
}


class Request(NamedTuple):
    number: int
    plan: Plan
    share: float  # of the steps after the gate opens. Below 1, it is a short trial.
    name: str  # for progress and trackers


Results = Iterator[tuple[Request, Outcome | Exception]]


class TrialRunner:
    """Each trial is a copy of `start`, with a plan's strategy.

    Args:
        forks: Whether trials share the steps before their gate opens.
    """

    def __init__(self, start: Trainer, operators: Mapping[str, Operator], forks: bool) -> None:
        self._start, self._operators, self._forks = start, operators, forks
        self._weights = start.model.trained_weights()
        self._warmup: SharedWarmup | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        start = self._start
        parts = {name: getattr(start, name) for name in ("gate", "disentanglement", "stages")}
        return _in_a_worker, (
            (start.model, start.corpora, replace(start.args, mixed_precision=start._precision)),
            parts,
            self._operators,
            self._forks,
        )

    def trainer_for(self, plan: Plan) -> Trainer:
        start = self._start
        searched = plan.settings
        model = _untrained(start.model, searched.get("invariant_share"))
        gate = copy.deepcopy(start.gate)
        model.load_trained_weights(self._weights)
        chosen = {name: copy.copy(self._operators[name]) for name in plan.operators}
        for name, operator in chosen.items():
            operator.strength = plan.operators[name]
        if plan.theta is not None:
            gate.threshold = plan.theta  # type: ignore[attr-defined]
        terms = start.disentanglement
        return Trainer(
            model,
            start.corpora,
            replace(start.args, alpha=plan.alpha, mixed_precision=start._precision),
            strategy=Strategy(chosen),
            gate=gate,
            disentanglement=_with_settings(terms, searched) if terms and searched else terms,
            stages=start.stages,
            callbacks=start.callbacks,
        )

    def run_all(self, requests: Iterable[Request]) -> Results:
        for request in requests:
            try:
                ProcessGroup().broadcast([request.number, asdict(request.plan), *request[2:]])
                yield request, self.run(request)
            except TrainingError as error:
                yield request, error

    def run(self, request: Request) -> Outcome:
        number, plan, share, name = request
        trainer, highest_theta = self.trainer_for(plan), None
        checkpoint = Checkpoint(self._start.folder, f"{number} {share}", trainer.args.save_every)
        if not trainer._resume(checkpoint) and self._forks:
            if self._warmup is None:
                clean = self.trainer_for(plan.without_operators())
                self._warmup = SharedWarmup(clean, self._start.folder)
            self._warmup.fork(trainer, share, name)
            if not trainer._perturbs and plan.theta is not None:
                highest_theta = self._warmup.highest_threshold(trainer.gate)
        outcome = trainer._tune(name, checkpoint)
        scores = {} if ProcessGroup().rank else _validation_scores(trainer)
        outcome.record.update(
            strategy=asdict(plan),
            scores=scores | outcome.record["scores"],
            highest_theta=highest_theta,
            work=trainer.model.tokens_seen,
            shared_work=trainer._counts.shared_tokens,
        )
        return outcome

    def follow(self) -> None:
        """For every process but the first: trains along with it, until it sends None."""
        while order := ProcessGroup().broadcast():
            number, plan, share, name = order
            with contextlib.suppress(TrainingError):  # the first process has it too
                self.run(Request(number, Plan(**plan), share, name))


def loss_settings(trainer: Trainer) -> dict[str, float]:
    """The trainer's own value for each of `LOSS_RANGES`."""
    assert trainer.disentanglement
    terms = trainer.disentanglement.get_config()
    pairs = (terms["contrastive"] or ContrastiveLoss()).get_config()
    temperature, miner = pairs["temperature"], pairs["miner"]
    if isinstance(temperature, AdaptiveTemperature):
        temperature = temperature.get_config()["initial"]
    quantiles = (
        list(miner.get_config().values())[:2] if isinstance(miner, QuantileMiner) else [0.5] * 2
    )
    share = trainer.model.tuning.get_config().get("invariant_share", 0.5)
    return dict(zip(LOSS_RANGES, [*terms["weights"], temperature, *quantiles, share], strict=True))


def _untrained(model: PromptedModel, invariant_share: float | None) -> PromptedModel:
    if invariant_share is None:
        return model.untrained()
    # A model that was rebuilt from a folder has its share among the options, which would win.
    options = {key: value for key, value in model._options.items() if key != "invariant_share"}
    return model.untrained(invariant_share=invariant_share, tuning_options=options)


def _with_settings(terms: Disentanglement, settings: Mapping[str, float]) -> Disentanglement:
    pairs = terms.get_config()["contrastive"] or ContrastiveLoss()
    temperature: Any = settings["temperature"]
    if isinstance(pairs.temperature, AdaptiveTemperature):
        temperature = rebuilt(pairs.temperature, initial=temperature)
    miner = QuantileMiner(settings["positive_quantile"], settings["negative_quantile"])
    return rebuilt(
        terms,
        weights=TermWeights(*(settings[name] for name in TermWeights._fields)),
        contrastive=rebuilt(pairs, temperature=temperature, miner=miner),
    )


def _in_a_worker(given: Any, parts: Any, operators: Any, forks: bool) -> TrialRunner:
    return TrialRunner(Trainer(*given, **parts), operators, forks)


def _validation_scores(trainer: Trainer) -> dict[str, float]:
    by_task = []
    for name, corpus in trainer.corpora.items():
        predictor = validation_predictor(Predictor.of(trainer.model, name), corpus, trainer.args)
        by_task.append(search_scores(predictor, corpus.validation))
    return {name: statistics.fmean(scores[name] for scores in by_task) for name in by_task[0]}
