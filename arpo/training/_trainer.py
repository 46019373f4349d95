"""The loop. Its whole state can be saved, and a training that resumes from it is unchanged."""

import copy
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor

from arpo.data._sampler import batches
from arpo.errors import TrainingError, notify
from arpo.evaluation._scores import validation_merit
from arpo.gate import Gate
from arpo.models._prompted import PromptedModel
from arpo.training._best import BestState
from arpo.training._objective import Objective, Terms
from arpo.training._team import Team
from arpo.training._updates import Schedule, Updates
from arpo.types import Example

_MOST_BAD_STEPS = 10
_MOST_SIGNAL_COORDINATES = 4096


class Signal(NamedTuple):
    """What the gate hears of one step."""

    loss: float
    gradient: Tensor
    task: str


@dataclass
class _Record:
    steps: list[dict[str, float]] = field(default_factory=list)
    faults: list[tuple[int, str]] = field(default_factory=list)  # each bad step, and its term
    clean_tokens: float = 0.0
    perturbed_tokens: float = 0.0
    # In a short trial, the steps from `start` on stand for all those from `opening` on.
    opening: int = 0
    start: int = 0


class Trainer:
    """Takes the tasks in turn, a step each.

    Args:
        objectives: By the name of their task.
        alpha: The weight of the perturbed terms.
        keep_best: Ends at the state that did best on the validation rows, which may be the start.
    """

    def __init__(
        self,
        model: PromptedModel,
        objectives: Mapping[str, Objective],
        schedule: Schedule,
        updates: Updates,
        gate: Gate,
        alpha: float,
        team: Team,
        *,
        keep_best: bool = False,
    ) -> None:
        self.model, self.objectives, self.schedule = model, dict(objectives), schedule
        self.gate, self.alpha, self._updates, self._team = gate, alpha, updates, team
        self.perturbs = bool(alpha) and any(len(own.strategy) for own in objectives.values())
        self.record = _Record()
        self._lessons = self._lesson_stream()
        self._best = BestState(model, self._validate, schedule.steps) if keep_best else None
        for name, own in objectives.items():
            untrained = own.predictor.task.untrained_loss
            if untrained and model.readout(own.predictor.head):
                gate.start_from(untrained, task=name)

    @property
    def step(self) -> int:
        """How many steps are done."""
        return len(self.record.steps)

    def train(self, on_step: Callable[[], None] = lambda: None) -> dict[str, Any]:
        """Runs to the end. Returns each step's terms, the gate's events, and the relative cost."""
        while self.step < self.schedule.steps:
            self.advance()
            on_step()
        record = self.record
        for name, count in Counter(name for _, name in record.faults).items():
            notify(f"Skipped {count} step(s) in which the {name} term was not finite.")
        tokens = self._team.mean({"clean": record.clean_tokens, "more": record.perturbed_tokens})
        return {
            "cost": 1 + self._stretch() * tokens["more"] / tokens["clean"] if self.step else 1.0,
            "kept": self._best.restore() if self._best and self.step else None,
            "gate": [event._asdict() for event in self.gate.events],
            "steps": record.steps,
        }

    def hear(self, signal: Signal) -> float:
        """The gate's weight."""
        if not self.perturbs:
            return 0.0
        return self.gate.update(signal.loss, signal.gradient, task=signal.task)

    @torch.enable_grad()
    def advance(self) -> Signal:
        if self._best:
            self._best.check(self.step)
        name, parts = next(self._lessons)
        objective, record, values = self.objectives[name], self.record, dict[str, float]()

        def backward(terms: Terms, weight: float) -> None:
            self._updates.backward(weight / len(parts) * torch.stack(list(terms.values())).sum())
            for key, term in terms.items():
                values[key] = values.get(key, 0.0) + float(term.detach()) / len(parts)

        before, passes = self.model.tokens_seen, []
        for rows, unlabelled in parts:
            terms, clean = objective.clean(rows, unlabelled, self.schedule.ramp_factor(self.step))
            backward(terms, 1.0)
            passes.append(clean)
        record.clean_tokens += self.model.tokens_seen - before

        signal = Signal(values["task"], self._gradient_sample(), name)
        before, weight = self.model.tokens_seen, self.hear(signal)
        for index, clean in enumerate(passes if weight else ()):
            seed = hash((self.schedule.seed, self.step, index, self._team.rank)) % 2**31
            scale = self._updates.loss_scale / len(parts)
            backward(objective.perturbed(clean, seed, scale), weight * self.alpha)
        record.perturbed_tokens += self.model.tokens_seen - before
        self._update(self._team.mean(values) | {"gate": weight})
        if self._best:
            self._best.check(self.step)
        return signal

    def state_dict(self) -> dict[str, Any]:
        terms = {name: own.disentanglement for name, own in self.objectives.items()}
        return {
            "record": {name: copy.copy(value) for name, value in vars(self.record).items()},
            "weights": self.model.trained_weights(),
            "updates": copy.deepcopy(self._updates.state_dict()),
            "terms": {name: copy.deepcopy(own.state_dict()) for name, own in terms.items() if own},
            "gate": self.gate.state_dict(),
            "best": self._best and self._best.state,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        state = copy.deepcopy(state)
        self.record = _Record(**state["record"])
        self.model.load_trained_weights(state["weights"])
        self._updates.load_state_dict(state["updates"])
        for name, own in self.objectives.items():
            if own.disentanglement:
                own.disentanglement.load_state_dict(state["terms"][name])
        if self._best:
            self._best.state = state["best"]
        if "gate" in state:
            self.gate.load_state_dict(state["gate"])
        self._lessons = itertools.islice(self._lesson_stream(), self.step, None)

    def _validate(self) -> float:
        tasks = self.objectives.values()
        return fmean(validation_merit(own.predictor, own.corpus.validation) for own in tasks)

    def _lesson_stream(self) -> Iterator[tuple[str, list[tuple[list[Example], list[Example]]]]]:
        """Each step's task, and this process's labelled and unlabelled rows for each batch."""
        schedule, team = self.schedule, self._team

        def shares(rows: list[Example], size: int, by_label: bool) -> Iterator[list[Example]]:
            stream = batches(
                rows, size, balanced=schedule.balanced, by_label=by_label, seed=schedule.seed
            )
            return map(team.share, stream) if rows else itertools.repeat([])

        streams = {
            name: zip(
                shares(own.corpus.train, schedule.batch_size, bool(own.corpus.labels)),
                shares(own.corpus.unlabelled, max(team.size, schedule.batch_size // 2), False),
                strict=True,
            )
            for name, own in self.objectives.items()
        }
        for name in itertools.cycle(streams):
            yield name, list(itertools.islice(streams[name], schedule.accumulate))

    def _gradient_sample(self) -> Tensor:
        """The head's gradient, which is the task's alone, or without a head that of the tuning."""
        weights = self.model.head_parameters, self.model.trained_parameters().values()
        head, every = ([w.grad for w in own if w.grad is not None] for own in weights)
        stride = math.ceil(sum(g.numel() for g in head or every) / _MOST_SIGNAL_COORDINATES)
        sample = torch.cat([gradient.flatten()[::stride] for gradient in head or every])
        return sample / self._updates.loss_scale

    def _stretch(self) -> float:
        """How many steps of a full trial each step since the start stands for."""
        return (self.schedule.steps - self.record.opening) / (
            self.schedule.steps - self.record.start
        )

    def _update(self, values: dict[str, float]) -> None:
        record, step = self.record, self.step
        bad = [name for name, value in values.items() if not math.isfinite(value)]
        lr_factor = self.schedule.lr_factor(
            record.opening + (step - record.start) * self._stretch()
        )
        if not self._updates.apply(lr_factor, skip=bool(bad)):
            bad.append("gradient")
        record.steps.append({name: round(v, 5) for name, v in values.items() if name not in bad})
        record.faults += [(step, name) for name in bad[:1]]
        most = min(_MOST_BAD_STEPS, math.ceil(self.schedule.steps / 2))
        if bad and sum(step - at < most for at, _ in record.faults) == most:
            raise TrainingError(
                f"The {bad[0]} term was not finite for {most} steps in a row, up to "
                f"step {step + 1}. Lower train.lr, or that term's weight."
            )
