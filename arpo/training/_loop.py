"""`TrainingLoop`: the optimiser steps of one tuning, and the state between two of them."""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from arpo._component import rebuilt
from arpo.evaluation import Predictor, validation_merit, validation_size
from arpo.gate import Gate
from arpo.losses import Disentanglement
from arpo.optim import Loop, Optimizer, ProcessGroup, linear_decay
from arpo.perturb import Strategy
from arpo.runs import Checkpoint, current_checkpoint
from arpo.training._batches import step_batches
from arpo.training._best import BestState
from arpo.training._loss import TaskLoss
from arpo.training._outcome import Outcome, strategy_record
from arpo.training._prior import training_predictor, validation_predictor
from arpo.training._rates import parameter_groups
from arpo.training._readouts import soften
from arpo.training._stage import StageContext, StageLoss, Terms
from arpo.training._term_gradients import TermGradients

_MOST_GRADIENT_COORDINATES = 4096


class GateInput(NamedTuple):
    """The loss and the gradient sample that one step passes to the gate."""

    loss: Tensor
    gradient: Tensor
    task: str


@dataclass
class Counts:
    """The work so far, in tokens through the backbone, and any steps that were skipped.

    Attributes:
        shared_tokens: The work of an earlier loop whose state this one went on from.
        opening: With `start`, marks a short training. Its steps from `start` on stand for all
            those from `opening` on, and hurry through their learning rates.
    """

    clean_tokens: float = 0.0
    perturbed_tokens: float = 0.0
    shared_tokens: float = 0.0
    opening: int = 0
    start: int = 0


class TrainingLoop(Loop):
    """Tunes the context's model, from its weights as they are at the first step.

    Args:
        precision: `args.mixed_precision`, or what "auto" came to.
        start_temperature: Divides each closed-form head's evidence before the first step.
    """

    def __init__(
        self,
        context: StageContext,
        *,
        strategy: Strategy,
        gate: Gate,
        disentanglement: Disentanglement | None,
        precision: str,
        start_temperature: float,
    ) -> None:
        self._context = context
        self._model = context.model
        self._args = context.args
        self._strategy = strategy
        self._gate = gate
        self._disentanglement = disentanglement
        self._start_temperature = start_temperature
        self.precision = precision
        self.history = []
        self.counts = Counts()
        self._batches = step_batches(context.model, context.corpora, context.args)
        self._best = None
        if context.args.keep_best:
            corpora = context.corpora.values()
            rows = sum(validation_size(corpus.validation) for corpus in corpora)
            self._best = BestState(context.model, self._validate, rows, context.steps)

    @property
    def perturbs(self) -> bool:
        """Whether an open gate would add anything to the loss."""
        return bool(self._args.alpha and len(self._strategy))

    @functools.cached_property
    def losses(self) -> dict[str, TaskLoss]:
        """Each task's loss, built at the first step, once the head has its widths of DI and DS."""
        losses = {}
        for task, corpus in self._context.corpora.items():
            predictor = training_predictor(Predictor.of(self._model, task), corpus, self._args)
            terms = None
            if self._disentanglement:
                invariant_width, specific_width = self._model.feature_widths(predictor.head)
                terms = rebuilt(
                    self._disentanglement,
                    width=invariant_width,
                    specific_width=specific_width,
                    labels=predictor.task.classes,
                    domains=len(corpus.domains),
                )
            losses[task] = TaskLoss(
                predictor=predictor,
                corpus=corpus,
                disentanglement=terms,
                strategy=Strategy(self._strategy.operators, pool=corpus.train),
                args=self._args,
                autocast=self._optimizer.autocast,
                stage_losses=self._stage_losses[task],
            )
        return losses

    def resume(self, checkpoint: Checkpoint) -> bool:
        """Every process loads the state that the first one finds. Returns whether there was one."""
        state = ProcessGroup().broadcast(checkpoint.restore())
        if state:
            self.load_state_dict(state)
        return bool(state)

    def run(self, checkpoint: Checkpoint, on_step: Callable[[], None]) -> Outcome:
        """Takes the steps that remain, and leaves the model at the state that is kept."""
        self._run(self._context.steps, checkpoint, on_step)
        processes = ProcessGroup()
        tokens = [self.counts.clean_tokens, self.counts.perturbed_tokens]
        clean, perturbed = processes.mean(torch.tensor(tokens, dtype=torch.float64)).tolist()
        cost = 1.0
        kept = None
        if self.step:
            cost += self._stretch() * perturbed / clean
            if self._best:
                kept = self._best.restore()
        record = {
            "cost": cost,
            "kept": kept,
            "gate": [event._asdict() for event in self._gate.events],
            "steps": self.history,
            "strategy": strategy_record(self._strategy, self._args.alpha, self._gate),
            "scores": {"cost": cost},
            "short": self.counts.start > 0,
            "work": self._model.tokens_seen,
            "training_tokens": processes.size * (clean + perturbed),
        }
        return Outcome(record, self._model.trained_weights())

    @torch.enable_grad()
    def training_step(self) -> GateInput:
        """Takes one optimiser step, and appends its terms to `history`."""
        model = self._model
        args = self._args
        self._check_best()
        if self.step == 0:
            for task in model.tasks_with_readouts:
                soften(Predictor.of(model, task), self._start_temperature)
        task, batches = next(self._batches)
        loss = self.losses[task]
        ramp = min(1.0, (self.step + 1) / max(1.0, args.ramp * self._context.steps))
        term_gradients = None
        if args.balance != "sum":
            weights = [*model.trained_parameters().values(), *self._stage_modules.parameters()]
            term_gradients = TermGradients(weights, self._optimizer)
        means: Terms = {}  # of each term, over the step's batches

        def backward(terms: Terms, weight: float) -> None:
            scale = weight / len(batches)
            if term_gradients:
                term_gradients.backward({name: scale * term for name, term in terms.items()})
            else:
                self._optimizer.backward(scale * torch.stack(list(terms.values())).sum())
            for name, term in terms.items():
                means[name] = means.get(name, 0) + term.detach() / len(batches)

        tokens_before = model.tokens_seen
        clean_passes = []
        for batch in batches:
            terms, clean_pass = loss.clean(batch.labelled, batch.unlabelled, ramp)
            backward(terms, 1.0)
            if clean_pass:
                clean_passes.append(clean_pass)
        self.counts.clean_tokens += model.tokens_seen - tokens_before

        gate_input = GateInput(means["task"], self._gradient_sample(), task)
        gate_weight = self.update_gate(gate_input)
        if gate_weight:
            tokens_before = model.tokens_seen
            for index, clean_pass in enumerate(clean_passes):
                seed = hash((args.seed, self.step, index, ProcessGroup().rank)) % 2**31
                loss_scale = self._optimizer.loss_scale / len(batches)
                backward(loss.perturbed(clean_pass, seed, loss_scale), gate_weight * args.alpha)
            self.counts.perturbed_tokens += model.tokens_seen - tokens_before
        if term_gradients:
            term_gradients.combine(args.balance, loss.lambdas(ramp, gate_weight), self.step)

        self._update(means, self._lr_factor(), gate_weight)
        self._run_stages_after_step()
        self._check_best()
        return gate_input

    def update_gate(self, gate_input: GateInput) -> float:
        """Returns the gate's weight for a step."""
        if not self.perturbs:
            return 0.0
        loss, gradient = self._read(gate_input.loss, gate_input.gradient)
        return self._gate.update(loss, gradient, task=gate_input.task)

    def state_dict(self) -> dict[str, Any]:
        """Returns a copy of all that the steps so far have changed."""
        return {
            "record": asdict(self.counts) | {"steps": list(self.history)},
            "weights": self._model.trained_weights(),
            "optimizer": self._optimizer.state_dict(),
            "terms": {
                task: copy.deepcopy(loss.disentanglement.state_dict())
                for task, loss in self.losses.items()
                if loss.disentanglement
            },
            "stage_losses": copy.deepcopy(dict(self._stage_modules.state_dict())),
            "gate": self._gate.state_dict(),
            "best": self._best.state if self._best else None,
            "tokens": self._model.tokens_seen,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Takes the `state_dict()` of a loop that was built in the same way.

        Without a "gate" in it, the gate stays as it is.
        """
        state = current_checkpoint(copy.deepcopy(dict(state)))
        self.history = state["record"].pop("steps")
        self.counts = Counts(**state["record"])
        self._model.tokens_seen = state["tokens"]
        # First, as a stage's loss is built from the weights of step 0.
        self._stage_modules.load_state_dict(state["stage_losses"])
        self._model.load_trained_weights(state["weights"])
        self._optimizer.load_state_dict(state["optimizer"])
        for task, loss in self.losses.items():
            if loss.disentanglement:
                loss.disentanglement.load_state_dict(state["terms"][task])
        if self._best:
            self._best.state = state["best"]
        if "gate" in state:
            self._gate.load_state_dict(state["gate"])
        batches = step_batches(self._model, self._context.corpora, self._args)
        self._batches = itertools.islice(batches, self.step, None)
        self._context.step = self.step
        self._context.features.forget()

    @functools.cached_property
    def _optimizer(self) -> Optimizer:  # type: ignore[override]
        return Optimizer(
            parameter_groups(self._model, self._args, list(self._stage_modules.parameters())),
            steps=self._context.steps,
            weight_decay=self._args.weight_decay,
            precision=self.precision,
            float16_weights=self._model.backbone.dtype == "float16",
        )

    @functools.cached_property
    def _stage_losses(self) -> dict[str, list[StageLoss]]:
        by_task = {}
        for task in self._context.corpora:
            losses = [stage.loss(self._context, task) for stage in self._context.stages]
            by_task[task] = [loss for loss in losses if loss is not None]
        return by_task

    @functools.cached_property
    def _stage_modules(self) -> nn.ModuleList:
        """Those of the stages' losses that have weights."""
        losses = itertools.chain.from_iterable(self._stage_losses.values())
        modules = nn.ModuleList(loss for loss in losses if isinstance(loss, nn.Module))
        return modules.to(self._model.device)

    def _run_stages_after_step(self) -> None:
        context = self._context
        context.step = self.step
        context.history = self._history  # `history` would wait for the device
        context.features.forget()
        for stage in context.stages:
            stage.after_step(context)
        context.features.forget()  # as a stage may have changed weights too

    def _check_best(self) -> None:
        if self._best:
            self._best.check(self.step)

    def _validate(self) -> float:
        merits = []
        for task, corpus in self._context.corpora.items():
            predictor = validation_predictor(Predictor.of(self._model, task), corpus, self._args)
            merits.append(validation_merit(predictor, corpus.validation))
        return fmean(merits)

    def _gradient_sample(self) -> Tensor:
        """Samples the head's gradient, which is the task's alone, or with no head the tuning's."""
        weights = self._model.head_parameters
        if all(weight.grad is None for weight in weights):
            weights = list(self._model.trained_parameters().values())
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        coordinates = sum(gradient.numel() for gradient in gradients)
        stride = math.ceil(coordinates / _MOST_GRADIENT_COORDINATES)
        sample = torch.cat([gradient.flatten()[::stride] for gradient in gradients])
        return sample / self._optimizer.loss_scale

    def _lr_factor(self) -> float:
        place = self.counts.opening + (self.step - self.counts.start) * self._stretch()
        return linear_decay(place, self._context.steps, self._args.warmup)

    def _stretch(self) -> float:
        """Returns how many steps of a full training each step stands for. See `Counts`."""
        steps = self._context.steps
        return (steps - self.counts.opening) / (steps - self.counts.start)
