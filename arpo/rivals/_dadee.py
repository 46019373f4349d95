"""DAdEE (Bajpai and Hanawal, 2024): a classifier after every layer, adapted adversarially."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import kl_div, leaky_relu, softplus

from arpo.errors import ConfigError, ExportError, require
from arpo.evaluation import Predictor, fixed_sample, weighted_mean
from arpo.models import (
    LayerReader,
    Readout,
    Tuning,
    body_of,
    input_stack,
    layers_of,
    tunings,
    unfreeze,
)
from arpo.optim import ProcessGroup
from arpo.rivals._base import TwoPhaseRival, rivals
from arpo.training import (
    Records,
    Stage,
    StageContext,
    StageLoss,
    StepBatch,
    Terms,
    fit_to_features,
    head_stage,
    training_predictor,
    validation_predictor,
)
from arpo.types import Example, Head

_EXIT_RATE = 6.0  # as for a closed-form head under full tuning
_THRESHOLDS = (0.8, 0.85, 0.9, 0.95, 1.0)
_MOST_ROWS = 4000
_DISCRIMINATOR_WIDTH = 128


@tunings.register("dadee")
class EarlyExits(Tuning):
    """Trains every layer that reads the text, and an exit after each. They replace the head.

    The first exit that is sure gives a row's answer.

    Args:
        exit_outputs: The number of labels. None is that of the model's first task.
        heads: What the model's tasks read. `PromptedModel` passes them to a named tuning.
    """

    _inputs = ("backbone", "heads")
    learning_rate = 5e-5
    saves_buffers = True
    replaces_head = True
    threshold: Tensor

    def __init__(
        self, backbone: Any, *, exit_outputs: int | None = None, heads: Sequence[Head] = ()
    ) -> None:
        super().__init__(backbone)
        if exit_outputs is None:
            exit_outputs = _label_count(heads[0]) if heads else 2
        require(exit_outputs >= 2, "Early exits are for classification with 2 labels or more.")
        self.exit_outputs = exit_outputs
        layers = layers_of(input_stack(body_of(backbone)))
        width = backbone.config.hidden_size
        self.exits: Any = nn.ModuleList(Readout(width, exit_outputs) for _ in layers)
        self.register_buffer("threshold", torch.ones(1))  # no row leaves early
        self.layer_rate = (
            1.0  # as a multiple of `train.lr`. The stage lowers it for the adaptation.
        )
        self._layer_weights: list[nn.Parameter] = []

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"exit_outputs": self.exit_outputs}

    def adapt(self, body: nn.Module) -> None:
        for layer in layers_of(input_stack(body)):
            unfreeze(layer.parameters())
            self._layer_weights += layer.parameters()

    def rates(self) -> dict[nn.Parameter, float]:
        rates = dict.fromkeys(self.exits.parameters(), _EXIT_RATE)
        if self.layer_rate != 1:
            rates |= dict.fromkeys(self._layer_weights, self.layer_rate)
        return rates

    def answer(self, read_layers: LayerReader, head: Head) -> tuple[Tensor, Tensor]:
        """Rows that run together stop at the layer where the last of them has left."""
        if head.kind in ("span", "tokens") or _label_count(head) != self.exit_outputs:
            raise ConfigError(
                f"These early exits are for classification with {self.exit_outputs} labels."
            )
        logits_so_far: list[Tensor] = []

        def all_have_left(state: Tensor) -> bool:
            logits_so_far.append(self.exits[len(logits_so_far)](state)[0])
            if torch.compiler.is_compiling():  # a traced graph runs every layer
                return False
            return bool(self.is_sure(torch.stack(logits_so_far)).any(0).all())

        states = read_layers(all_have_left)
        logits = torch.stack(logits_so_far)
        layer = self.exit_of(logits)
        row = torch.arange(logits.shape[1], device=logits.device)
        return logits[layer, row], states[layer, row]

    def logits(self, states: Tensor) -> Tensor:
        """Returns (layers, rows, labels), from the states of the first so many layers."""
        return torch.stack([self.exits[layer](state)[0] for layer, state in enumerate(states)])

    def is_sure(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1).amax(-1) > self.threshold

    def exit_of(self, logits: Tensor) -> Tensor:
        """Returns each row's first layer that is sure, or else the last layer."""
        return (self.is_sure(logits[:-1]).long().cumsum(0) == 0).sum(0)

    def peft_adapter(self, model: Any, base: Any, **options: Any) -> Any:
        raise ExportError("PEFT has no early exits")


@rivals.register("dadee")
class DAdEE(TwoPhaseRival):
    """Trains the "dadee" tuning on the source, and makes the trainer's steps adapt it.

    In those, a discriminator at each layer tells the source model's states from the new domain's,
    and the layers learn to fool it. Each exit stays frozen, and distils what it said on the source.
    At the end, the validation rows choose how sure an exit must be for a row to leave there.

    Args:
        distillation: Its weight, beside 1 for the adversarial term.
        threshold: An exit's largest probability must pass it. None is chosen from 0.8 to 1.
        steps: On the source. None is as many as the trainer's.
        temperature: Of the distillation, whose loss is multiplied by its square.
        adaptation_rate: The layers' learning rate as they adapt, as a share of that on the source.
        clip: The largest size of a discriminator's weight. 0 is no limit.

    Example:
        >>> corpus = read_corpus("books.tsv", unlabelled="kitchen.tsv")
        >>> model = PromptedModel.from_pretrained("intfloat/e5-small-v2", corpus, tuning="dadee")
        >>> args = TrainingArguments(steps=2, keep_best=False)
        >>> trainer = Trainer(model, corpus, args, stages=[DAdEE()])
        >>> trainer.train()
        >>> trainer.stage_records["main"]["dadee"]["mean_layers"] >= 1
        True
    """

    name = "dadee"
    options = ("distillation", "threshold", "steps", "temperature", "adaptation_rate", "clip")
    reads_unlabelled = True
    replaces_task_loss = True

    def __init__(
        self,
        distillation: float = 1.0,
        threshold: float | None = None,
        *,
        steps: int | None = None,
        temperature: float = 20.0,
        adaptation_rate: float = 0.2,
        clip: float = 0.01,
    ) -> None:
        super().__init__(steps)
        require(0 <= distillation < math.inf, f"Need distillation >= 0, got {distillation}.")
        require(0 <= (threshold or 0) <= 1, f"threshold must be from 0 to 1, got {threshold}.")
        require(
            temperature > 0 and adaptation_rate > 0,
            f"temperature and adaptation_rate must be above 0, got {temperature} and "
            f"{adaptation_rate}.",
        )
        require(clip >= 0, f"Need clip >= 0, got {clip}.")
        self.distillation = distillation
        self.threshold = threshold
        self.temperature = temperature
        self.adaptation_rate = adaptation_rate
        self.clip = clip

    def setup(self, context: StageContext) -> None:
        self._tuning(context, EarlyExits)
        if [corpus.has_classes for corpus in context.corpora.values()] != [True]:
            raise ConfigError("DAdEE is for one classification task.")
        self._require_unlabelled(context)

    def before_tuning(self, context: StageContext) -> Records:
        source = copy.deepcopy(context.model)
        (task,) = context.corpora
        _exits(Predictor.of(source, task)).layer_rate = 1.0
        self._fit_exits(context, Predictor.of(source, task))
        record = self._train(context, "source_model", source, [_EveryExit()], keep_best=True)
        context.model.load_trained_weights(source.trained_weights())
        return {task: record}

    def loss(self, context: StageContext, task: str) -> nn.Module:
        self._tuning(context, EarlyExits).layer_rate = self.adaptation_rate
        return _Adaptation(Predictor.of(context.model, task), self, context.args.seed)

    @torch.no_grad()
    def after_tuning(self, context: StageContext) -> Records:
        tuning = self._tuning(context, EarlyExits)
        ((task, corpus),) = context.corpora.items()
        predictor = Predictor.of(context.model, task)
        rows = fixed_sample(corpus.validation, _MOST_ROWS)
        logits = tuning.logits(_states(predictor, rows))
        at_source = validation_predictor(predictor, corpus, context.args).offset(logits)
        right = at_source.argmax(-1).cpu() == predictor.task.targets(rows)
        tried = []
        for threshold in _THRESHOLDS if self.threshold is None else [self.threshold]:
            tuning.threshold.fill_(threshold)
            exits = tuning.exit_of(logits).cpu()
            accuracy = weighted_mean(right.gather(0, exits[None])[0], rows)
            layers = 1 + float(exits.double().mean())
            tried.append({"threshold": threshold, "accuracy": accuracy, "mean_layers": layers})
        chosen = max(tried, key=lambda trial: trial["accuracy"])  # a tie goes to the earliest exits
        tuning.threshold.fill_(chosen["threshold"])
        return {task: context.stage_records[task][self.name] | chosen}

    @torch.no_grad()
    def _fit_exits(self, context: StageContext, predictor: Predictor) -> None:
        """Fits them in closed form, as the other methods' heads start."""
        (corpus,) = context.corpora.values()
        model = predictor.model
        recipe = head_stage(context.stages).recipe(context.args)
        recipe = replace(recipe, build_terms=None, names=False)
        examples = fixed_sample(corpus.train, _MOST_ROWS)
        exits = _exits(predictor).exits
        for layer, features in enumerate(_states(predictor, examples)):
            context.progress("Fitting the exits", layer + 1, len(exits))
            fit_to_features(exits[layer], predictor, corpus, examples, features, recipe)
        model.load_trained_weights(ProcessGroup().broadcast(model.trained_weights()))


class _EveryExit(Stage):
    """The loss of the first phase, in which every exit learns the labels."""

    replaces_task_loss = True

    def loss(self, context: StageContext, task: str) -> StageLoss:
        predictor = Predictor.of(context.model, task)
        predictor = training_predictor(predictor, context.corpora[task], context.args)

        def every_exit(step: StepBatch) -> Terms:
            exits = _exits(predictor).logits(predictor.model.layer_states(step.batch))
            adjusted = predictor.offset(exits)
            losses = torch.stack([predictor.task.losses(logits, step.batch) for logits in adjusted])
            return {"task": _by_depth(losses)}

        return every_exit


class _Adaptation(nn.Module):
    """Its parameters are the discriminators, one to a layer. Its "task" term is distillation."""

    def __init__(self, predictor: Predictor, stage: DAdEE, seed: int) -> None:
        super().__init__()
        self._adapted = predictor
        self._stage = stage
        source = copy.deepcopy(predictor.model).requires_grad_(False)
        self._source = replace(predictor, model=source)
        layers = len(_exits(predictor).exits)
        width = source.backbone.config.hidden_size
        generator = torch.Generator().manual_seed(seed)
        hidden = torch.randn(layers, width + 1, _DISCRIMINATOR_WIDTH, generator=generator)
        self.hidden = nn.Parameter(hidden / width**0.5)
        self.last = nn.Parameter(torch.zeros(layers, _DISCRIMINATOR_WIDTH + 1, 1))

    def forward(self, step: StepBatch) -> Terms:
        model = self._adapted.model
        exits = _exits(self._source)
        stage = self._stage
        with torch.no_grad():
            if stage.clip:
                self.hidden.data.clamp_(-stage.clip, stage.clip)
                self.last.data.clamp_(-stage.clip, stage.clip)
            source = self._source.model.layer_states(step.batch)
        new = model.layer_states(self._adapted.task.encode(step.unlabelled))
        taught = (exits.logits(source) / stage.temperature).log_softmax(-1)
        learnt = (exits.logits(model.layer_states(step.batch)) / stage.temperature).log_softmax(-1)
        drift = kl_div(learnt, taught, reduction="none", log_target=True).sum(-1)
        # One backward pass serves both players, as each term is cut off from the other's weights.
        real = self._is_source(source, self.hidden, self.last)
        fake = self._is_source(new.detach(), self.hidden, self.last)
        fooled = self._is_source(new, self.hidden.detach(), self.last.detach())
        return {
            "task": stage.distillation * stage.temperature**2 * _by_depth(drift),
            "adversarial": _by_depth(softplus(-fooled)),
            "discriminator": _by_depth(softplus(-real)) + _by_depth(softplus(fake)),
        }

    def _is_source(self, states: Tensor, hidden: Tensor, last: Tensor) -> Tensor:
        """Returns (layers, rows) logits. The last row of each matrix is its bias."""
        pairs = zip(_exits(self._source).exits, states, strict=True)
        standard = torch.stack([readout.standardise(state) for readout, state in pairs])
        units = leaky_relu(states.shape[-1] ** 0.5 * standard @ hidden[:, :-1] + hidden[:, -1:])
        return (units @ last[:, :-1] + last[:, -1:])[..., 0].float()


def _exits(predictor: Predictor) -> Any:
    return predictor.model.tuning


def _by_depth(losses: Tensor) -> Tensor:
    """Returns the mean of (layers, rows) losses, in which layer i has the weight i."""
    depths = torch.arange(1, len(losses) + 1, device=losses.device)
    return (depths * losses.mean(1)).sum() / depths.sum()


def _states(predictor: Predictor, rows: Sequence[Example]) -> Tensor:
    """Returns (layers, rows, width): each row's pooled state after each layer."""
    order = []
    states = []
    for indices in predictor.batches(rows):
        batch = predictor.task.encode([rows[index] for index in indices])
        states.append(predictor.model.layer_states(batch))
        order += indices
    return torch.cat(states, 1)[:, torch.tensor(order).argsort()]


def _label_count(head: Head) -> int:
    return len(head.words) if head.words else head.outputs
