"""One step of the tuning, and the state between two steps."""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from arpo._component import rebuilt
from arpo.data import Corpus, batches, independent_batches
from arpo.evaluation import VALIDATION_ROWS, Predictor, validation_merit
from arpo.gate import Gate
from arpo.losses import Disentanglement
from arpo.models import PromptedModel
from arpo.optim import Loop, Optimizer, ProcessGroup, linear_decay
from arpo.perturb import Strategy
from arpo.training._arguments import TrainingArguments
from arpo.training._best import BestState
from arpo.training._head.readouts import soften
from arpo.training._loss import StepBatch, TaskLoss, Terms
from arpo.training._prior import draws_evenly, training_predictor, validation_predictor
from arpo.training._term_gradients import TermGradients
from arpo.types import Example

_MOST_GRADIENT_COORDINATES = 4096
_STAGE_LR = 1e-3


class GateInput(NamedTuple):
    """The loss and the gradient sample that one step passes to the gate."""

    loss: Tensor
    gradient: Tensor
    task: str


@dataclass
class Counts:
    clean_tokens: float = 0.0
    perturbed_tokens: float = 0.0
    shared_tokens: float = 0.0  # the work of the warm-up that a trial was forked from
    # In a short trial, the steps from `start` on stand for all those from `opening` on.
    opening: int = 0
    start: int = 0


class TrainingSteps(Loop):
    """The half of `Trainer` that takes steps. The tasks take them in turn."""

    model: PromptedModel
    corpora: dict[str, Corpus]
    args: TrainingArguments
    strategy: Strategy
    gate: Gate
    disentanglement: Disentanglement | None
    _steps: int
    _precision: str  # `args.mixed_precision`, with "auto" settled once the training begins
    _counts: Counts
    _best: BestState | None
    _batches: Iterator[tuple[str, list[tuple[list[Example], list[Example]]]]]

    @torch.enable_grad()
    def training_step(self) -> GateInput:
        """Takes one optimiser step, and appends its terms to `history`."""
        model, counts, optimizer = self.model, self._counts, self._optimizer
        self._check_best()
        if self.step == 0:
            for task in model.tasks_with_readouts:
                soften(Predictor.of(model, task), self._start_temperature())
        name, parts = next(self._batches)
        loss, values = self._losses[name], dict[str, Tensor]()
        sums = self.args.balance == "sum"
        apart = None if sums else TermGradients(self._trained(), optimizer)

        def backward(terms: Terms, weight: float) -> None:
            if apart:
                apart.backward({key: weight / len(parts) * term for key, term in terms.items()})
            else:
                optimizer.backward(weight / len(parts) * torch.stack(list(terms.values())).sum())
            for key, term in terms.items():
                values[key] = values.get(key, 0) + term.detach() / len(parts)

        before, passes = model.tokens_seen, []
        ramp = min(1.0, (self.step + 1) / max(1.0, self.args.ramp * self._steps))
        for rows, unlabelled in parts:
            terms, clean = loss.clean(rows, unlabelled, ramp)
            backward(terms, 1.0)
            passes += [clean] if clean else []
        counts.clean_tokens += model.tokens_seen - before

        given = GateInput(values["task"], self._gradient_sample(), name)
        before, weight = model.tokens_seen, self._update_gate(given)
        for index, clean in enumerate(passes if weight else ()):
            seed = hash((self.args.seed, self.step, index, ProcessGroup().rank)) % 2**31
            scale = optimizer.loss_scale / len(parts)
            backward(loss.perturbed(clean, seed, scale), weight * self.args.alpha)
        counts.perturbed_tokens += model.tokens_seen - before
        if apart:
            apart.combine(self.args.balance, loss.lambdas(ramp, weight), self.step)

        place = counts.opening + (self.step - counts.start) * self._stretch()
        factor = linear_decay(place, self._steps, self.args.warmup)
        self._update(values, factor, weight)
        self._after_update()
        self._check_best()
        return given

    def state_dict(self) -> dict[str, Any]:
        """A copy of all that the steps so far have changed."""
        terms = {name: own.disentanglement for name, own in self._losses.items()}
        return {
            "record": vars(self._counts) | {"steps": list(self.history)},
            "weights": self.model.trained_weights(),
            "optimizer": self._optimizer.state_dict(),
            "terms": {name: copy.deepcopy(own.state_dict()) for name, own in terms.items() if own},
            "stage_losses": copy.deepcopy(dict(self._stage_modules.state_dict())),
            "gate": self.gate.state_dict(),
            "best": self._best and self._best.state,
            "tokens": self.model.tokens_seen,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """From `state_dict()` of a trainer that was built in the same way."""
        state = copy.deepcopy(dict(state))
        self.history, faults = state["record"].pop("steps"), state["record"].pop("faults", ())
        if old := state.get("updates"):  # of format 1
            state["optimizer"] = old | {"moments": old["optimiser"]["state"], "faults": faults}
        self._counts, self.model.tokens_seen = Counts(**state["record"]), state.get("tokens", 0.0)
        # First, as a stage's loss is built from the weights of step 0.
        self._stage_modules.load_state_dict(state.get("stage_losses", {}))
        self.model.load_trained_weights(state["weights"])
        self._optimizer.load_state_dict(state["optimizer"])
        for name, own in self._losses.items():
            if own.disentanglement:
                own.disentanglement.load_state_dict(state["terms"][name])
        if self._best:
            self._best.state = state["best"]
        if "gate" in state:
            self.gate.load_state_dict(state["gate"])
        self._batches = itertools.islice(self._batch_stream(), self.step, None)

    def _reset(self) -> None:
        """Back to step 0, from the weights as they are."""
        self.history, self._counts, self._batches = [], Counts(), self._batch_stream()
        rows = sum(min(len(own.validation), VALIDATION_ROWS) for own in self.corpora.values())
        best = BestState(self.model, self._validate, rows, self._steps)
        self._best = best if self.args.keep_best else None
        for name in ("_optimizer", "_losses", "_stage_losses", "_stage_modules"):
            vars(self).pop(name, None)

    def _after_update(self) -> None:
        pass

    def _start_temperature(self) -> float:
        raise NotImplementedError

    def _losses_of_stages(self, task: str) -> list[Callable[[StepBatch], Terms]]:
        raise NotImplementedError

    @functools.cached_property
    def _stage_losses(self) -> dict[str, list[Callable[[StepBatch], Terms]]]:
        return {task: self._losses_of_stages(task) for task in self.corpora}

    @functools.cached_property
    def _stage_modules(self) -> nn.ModuleList:
        losses = itertools.chain(*self._stage_losses.values())
        modules = nn.ModuleList(own for own in losses if isinstance(own, nn.Module))
        return modules.to(self.model.device)

    def _trained(self) -> list[nn.Parameter]:
        return [*self.model.trained_parameters().values(), *self._stage_modules.parameters()]

    @property
    def _perturbs(self) -> bool:
        return bool(self.args.alpha and len(self.strategy))

    def _update_gate(self, given: GateInput) -> float:
        if not self._perturbs:
            return 0.0
        return self.gate.update(*self._read(given.loss, given.gradient), task=given.task)

    @functools.cached_property
    def _optimizer(self) -> Optimizer:  # type: ignore[override]
        model, args, tuning = self.model, self.args, self.model.tuning
        lr = tuning.learning_rate if args.lr is None else args.lr
        factor = tuning.head_lr_factor if args.head_lr_factor is None else args.head_lr_factor
        multiples = tuning.rates()
        special = {*multiples, *model.head_parameters}
        groups: list[dict[str, Any]] = [
            {"params": [weight], "lr": lr * times, "weight_decay": args.weight_decay / times}
            for weight, times in multiples.items()
        ]
        groups += [
            {
                "params": [w for w in model.trained_parameters().values() if w not in special],
                "lr": lr,
            },
            {"params": model.head_parameters, "lr": lr * factor * model.head_rate()},
        ]
        if of_stages := list(self._stage_modules.parameters()):
            groups.append({"params": of_stages, "lr": _STAGE_LR})
        return Optimizer(
            groups,
            steps=self._steps,
            weight_decay=args.weight_decay,
            precision=self._precision,
            float16_weights=model.backbone.dtype == "float16",
        )

    @functools.cached_property
    def _losses(self) -> dict[str, TaskLoss]:
        """Built at the first step, as fitting the head settles the widths of DI and DS."""
        losses = {}
        for name, corpus in self.corpora.items():
            predictor = training_predictor(Predictor.of(self.model, name), corpus, self.args)
            terms = None
            if self.disentanglement:
                di, ds = self.model.feature_widths(predictor.head)
                sizes = {"labels": predictor.task.classes, "domains": len(corpus.domains)}
                terms = rebuilt(self.disentanglement, width=di, specific_width=ds, **sizes)
            strategy = Strategy(self.strategy.operators, pool=corpus.train)
            more = self._optimizer.autocast, self._stage_losses[name]
            losses[name] = TaskLoss(predictor, corpus, terms, strategy, self.args, *more)
        return losses

    def _check_best(self) -> None:
        if self._best:
            self._best.check(self.step)

    def _validate(self) -> float:
        merits = []
        for name, corpus in self.corpora.items():
            predictor = validation_predictor(Predictor.of(self.model, name), corpus, self.args)
            merits.append(validation_merit(predictor, corpus.validation))
        return fmean(merits)

    def _batch_stream(self) -> Iterator[tuple[str, list[tuple[list[Example], list[Example]]]]]:
        """Each step's task, and this process's labelled and unlabelled rows for each batch."""
        args, processes = self.args, ProcessGroup()

        def drawn(rows: list[Example], size: int, by_label: bool) -> Iterator[list[Example]]:
            stream = batches(rows, size, balanced=args.balanced, by_label=by_label, seed=args.seed)
            return map(processes.share, stream) if rows else itertools.repeat([])

        streams = {}
        for name, corpus in self.corpora.items():
            is_even = draws_evenly(Predictor.of(self.model, name), args)
            if args.balanced and corpus.has_classes and not is_even:
                stream = independent_batches(corpus.train, args.batch_size, seed=args.seed)
                labelled: Iterator[list[Example]] = map(processes.share, stream)
            else:
                labelled = drawn(corpus.train, args.batch_size, corpus.has_classes)
            unlabelled = drawn(corpus.unlabelled, max(processes.size, args.batch_size // 2), False)
            streams[name] = zip(labelled, unlabelled, strict=True)
        for name in itertools.cycle(streams):
            yield name, list(itertools.islice(streams[name], args.accumulate))

    def _gradient_sample(self) -> Tensor:
        """The head's gradient, which is the task's alone, or without a head that of the tuning."""
        weights = self.model.head_parameters, self.model.trained_parameters().values()
        head, every = ([w.grad for w in own if w.grad is not None] for own in weights)
        stride = math.ceil(sum(g.numel() for g in head or every) / _MOST_GRADIENT_COORDINATES)
        sample = torch.cat([gradient.flatten()[::stride] for gradient in head or every])
        return sample / self._optimizer.loss_scale

    def _stretch(self) -> float:
        """How many steps of a full trial each step since the start stands for."""
        return (self._steps - self._counts.opening) / (self._steps - self._counts.start)
