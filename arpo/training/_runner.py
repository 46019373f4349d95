"""Trains and scores one trial at a time, in this process and any that were launched with it."""

import contextlib
import statistics
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from arpo.errors import TrainingError
from arpo.evaluation._scores import search_scores
from arpo.runs._checkpoint import Checkpoint
from arpo.runs._folder import FULL, SHORT, RunFolder, trial_file
from arpo.training._strategies import Plan
from arpo.training._team import Team
from arpo.training._trainer import Trainer
from arpo.training._trunk import Trunk


class Request(NamedTuple):
    number: int
    plan: Plan
    share: float  # of the steps after the gate opens. Below 1, it is a short trial.
    stage: str  # its name, for progress and trackers


class Outcome(NamedTuple):
    # The trainer's, with its "scores", its "work" and whether it is "short".
    history: dict[str, Any]
    weights: dict[str, Tensor]

    def save(self, folder: RunFolder, number: int) -> None:
        """A short trial's weights are of no use. The history comes last, and marks it as done."""
        if not self.history["short"]:
            folder.write_weights(trial_file(number, "safetensors"), self.weights)
        folder.write_json(
            trial_file(number, SHORT if self.history["short"] else FULL), self.history
        )


Results = Iterator[tuple[Request, Outcome | Exception]]
# Hears of each step: the request, how many steps are done, and the terms of its own so far.
OnStep = Callable[[Request, int, list[dict[str, float]]], None]


@dataclass
class Runner:
    """Turns requests into outcomes.

    Attributes:
        build_trainer: Gives a trainer in the same fresh state each time, but for the plan.
        forks: Whether trials share the steps before their gate opens.
        scores: Whether they are scored on the validation rows, as a search needs.
    """

    build_trainer: Callable[[Plan], Trainer]
    forks: bool
    scores: bool
    team: Team
    _trunk: Trunk | None = field(default=None, init=False)
    _highest_theta: float | None = field(default=None, init=False)
    _trunk_scores: dict[str, float] | None = field(default=None, init=False)

    def run_all(
        self,
        requests: Iterable[Request],
        on_step: OnStep,
        checkpoints: Callable[[Request], Checkpoint],
    ) -> Results:
        for request in requests:
            checkpoint = checkpoints(request)
            try:
                yield request, self.run(request, on_step, checkpoint)
            except TrainingError as error:
                yield request, error

    def run(
        self,
        request: Request,
        on_step: OnStep = lambda *_: None,
        checkpoint: Checkpoint | None = None,
    ) -> Outcome:
        state = checkpoint.restore() if checkpoint else None
        self.team.from_leader([asdict(request.plan), request.share, state])
        shared_before = self._trunk.trainer.model.tokens_seen if self._trunk else 0.0
        trainer = self._start(
            request.plan, request.share, state, lambda done: on_step(request, done, [])
        )
        keeping = (
            checkpoint.keeping(trainer.state_dict)
            if checkpoint
            else contextlib.nullcontext(lambda: None)
        )
        with keeping as tick:

            def after_step() -> None:
                tick()
                on_step(request, trainer.step, trainer.record.steps)

            history = trainer.train(after_step)
        trained = trainer.model.tokens_seen
        scores = self._score(trainer) if self.scores else {}
        shared = self._trunk.trainer.model.tokens_seen - shared_before if self._trunk else 0.0
        history |= {
            "strategy": asdict(request.plan),
            "scores": scores | {"cost": history["cost"]},
            "highest_theta": None if trainer.perturbs else self._highest_theta,
            "short": trainer.record.start > 0,
            "work": trainer.model.tokens_seen + shared,
            "scoring_tokens": trainer.model.tokens_seen - trained,
            "training_tokens": self.team.size
            * (trainer.record.clean_tokens + trainer.record.perturbed_tokens),
        }
        return Outcome(history, trainer.model.trained_weights())

    def dismiss(self) -> None:
        self.team.from_leader(None)

    def follow(self) -> None:
        """For every process but the first: trains along with it, until it is dismissed."""
        while order := self.team.from_leader():
            plan, share, state = order
            with contextlib.suppress(TrainingError):  # the first process has it too
                self._start(Plan(**plan), share, state, lambda _: None).train()

    def _score(self, trainer: Trainer) -> dict[str, float]:
        if not self.forks or trainer.record.perturbed_tokens or trainer.record.start:
            return _validation_scores(trainer)
        # Every trial whose gate stays shut is the trunk.
        self._trunk_scores = self._trunk_scores or _validation_scores(trainer)
        return self._trunk_scores

    def _start(
        self, plan: Plan, share: float, state: dict[str, Any] | None, on_step: Callable[[int], None]
    ) -> Trainer:
        trainer = self.build_trainer(plan)
        if state is not None:
            trainer.load_state_dict(state)
        elif self.forks:
            self._trunk = self._trunk or Trunk(self.build_trainer(plan.without_operators()))
            self._trunk.fork(trainer, share, on_step)
            if not trainer.perturbs and plan.theta is not None and self._highest_theta is None:
                self._highest_theta = self._trunk.highest_threshold(trainer.gate)
        return trainer


def _validation_scores(trainer: Trainer) -> dict[str, float]:
    tasks = trainer.objectives.values()
    by_task = [search_scores(own.predictor, own.corpus.validation) for own in tasks]
    return {name: statistics.fmean(own[name] for own in by_task) for name in by_task[0]}
