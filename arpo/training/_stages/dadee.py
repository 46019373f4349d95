"""DAdEE (Bajpai and Hanawal, 2024)."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import kl_div, leaky_relu, softplus

from arpo.errors import ConfigError, require
from arpo.evaluation import Predictor, fixed_sample
from arpo.models import EarlyExits
from arpo.optim import ProcessGroup
from arpo.training._head.readouts import install, rows_of, shares_of, standardised
from arpo.training._loss import StepBatch, Terms
from arpo.training._prior import training_predictor, validation_predictor
from arpo.training._stages.base import Records, Stage
from arpo.training._stages.earlier import EarlierTraining
from arpo.training._stages.head import head_stage
from arpo.training._trainer import Trainer
from arpo.types import Example

_THRESHOLDS = (0.8, 0.85, 0.9, 0.95, 1.0)
_MOST_ROWS = 4000
_DISCRIMINATOR_WIDTH = 128


class DAdEE(EarlierTraining):
    """Trains the "dadee" tuning on the source, and makes the trainer's steps adapt it.

    In those, a discriminator at each layer tells the source model's states from the new domain's,
    and the layers learn to fool it. Each exit stays frozen, and distils what it said on the source.
    At the end, the validation rows choose how sure an exit must be for a row to leave there.

    Args:
        distillation: Its weight, beside 1 for the adversarial term.
        threshold: An exit's largest probability must pass it. None is chosen from 0.8 to 1.
        steps: On the source. None is as many as the trainer's.

    Example:
        >>> corpus = read_corpus("books.tsv", unlabelled="kitchen.tsv")
        >>> model = PromptedModel.from_pretrained("intfloat/e5-small-v2", corpus, tuning="dadee")
        >>> args = TrainingArguments(steps=2, keep_best=False)
        >>> trainer = Trainer(model, corpus, args, stages=[DAdEE()])
        >>> trainer.train()
        >>> trainer.stage_records["main"]["dadee"]["mean_layers"] >= 1
        True
    """

    name, reads_unlabelled = "dadee", True

    def __init__(
        self, distillation: float = 1.0, threshold: float | None = None, *, steps: int | None = None
    ) -> None:
        super().__init__(steps)
        require(0 <= distillation < math.inf, f"Need distillation >= 0, got {distillation}.")
        require(0 <= (threshold or 0) <= 1, f"threshold must be from 0 to 1, got {threshold}.")
        self.distillation, self.threshold = distillation, threshold

    def setup(self, trainer: Trainer) -> None:
        self._tuning(trainer, EarlyExits)
        if [corpus.has_classes for corpus in trainer.corpora.values()] != [True]:
            raise ConfigError("DAdEE is for one classification task.")
        if len(trainer.strategy) or trainer.disentanglement:
            raise ConfigError("DAdEE adapts with no label, so it takes no operator or loss term.")
        self._require_unlabelled(trainer)

    def before_tuning(self, trainer: Trainer) -> Records:
        source = copy.deepcopy(trainer.model)
        self._fit_exits(trainer, Predictor.of(source, task := next(iter(trainer.corpora))))
        record = self._train(trainer, "source_model", source, [_EveryExit()], keep_best=True)
        trainer.model.load_trained_weights(source.trained_weights())
        return {task: record}

    def loss(self, trainer: Trainer, task: str) -> nn.Module:
        return _Adaptation(Predictor.of(trainer.model, task), self.distillation, trainer.args.seed)

    @torch.no_grad()
    def after_tuning(self, trainer: Trainer) -> Records:
        tuning, ((task, corpus),) = self._tuning(trainer, EarlyExits), trainer.corpora.items()
        predictor = Predictor.of(trainer.model, task)
        rows = fixed_sample(corpus.validation, _MOST_ROWS)
        logits = tuning.logits(_states(predictor, rows))
        at_source = validation_predictor(predictor, corpus, trainer.args).offset(logits)
        right = at_source.argmax(-1).cpu() == predictor.task.targets(rows)
        tried = []
        for threshold in _THRESHOLDS if self.threshold is None else [self.threshold]:
            tuning.threshold.fill_(threshold)
            exits = tuning.exit_of(logits).cpu()
            accuracy, layers = right.gather(0, exits[None]).double().mean(), exits.double().mean()
            tried.append((threshold, float(accuracy), 1 + float(layers)))
        best = max(tried, key=lambda own: own[1])  # a tie goes to the earliest exits
        tuning.threshold.fill_(best[0])
        chosen = dict(zip(("threshold", "accuracy", "mean_layers"), best, strict=True))
        return {task: trainer.stage_records[task][self.name] | chosen}

    @torch.no_grad()
    def _fit_exits(self, trainer: Trainer, predictor: Predictor) -> None:
        """In closed form, as the other methods' heads start."""
        (corpus,), model = trainer.corpora.values(), predictor.model
        recipe = replace(head_stage(trainer)._recipe(trainer.args), build_terms=None)
        examples, exits = fixed_sample(corpus.train, _MOST_ROWS), _exits(predictor).exits
        for layer, features in enumerate(_states(predictor, examples)):
            trainer.progress("Fitting the exits", layer + 1, len(exits))
            rows = rows_of(predictor, corpus, examples, features, balanced=recipe.balanced)
            fitted = recipe.fit(standardised(rows, exits[layer]), shares_of(predictor))
            install(fitted.maps, exits[layer])
        model.load_trained_weights(ProcessGroup().broadcast(model.trained_weights()))


class _EveryExit(Stage):
    def loss(self, trainer: Trainer, task: str) -> Callable[[StepBatch], Terms]:
        predictor = Predictor.of(trainer.model, task)
        predictor = training_predictor(predictor, trainer.corpora[task], trainer.args)

        def every_exit(step: StepBatch) -> Terms:
            exits = _exits(predictor).logits(predictor.model.layer_states(step.batch))
            adjusted = predictor.offset(exits)
            losses = torch.stack([predictor.task.losses(logits, step.batch) for logits in adjusted])
            return {"task": _by_depth(losses)}

        return every_exit


class _Adaptation(nn.Module):
    """Its parameters are the discriminators, one to a layer. Its "task" term is distillation."""

    def __init__(self, predictor: Predictor, distillation: float, seed: int) -> None:
        super().__init__()
        self._adapted, self._distillation = predictor, distillation
        source = copy.deepcopy(predictor.model).requires_grad_(False)
        self._source = replace(predictor, model=source)
        layers, width = len(_exits(predictor).exits), source.backbone.config.hidden_size
        generator = torch.Generator().manual_seed(seed)
        hidden = torch.randn(layers, width + 1, _DISCRIMINATOR_WIDTH, generator=generator)
        self.hidden = nn.Parameter(hidden / width**0.5)
        self.last = nn.Parameter(torch.zeros(layers, _DISCRIMINATOR_WIDTH + 1, 1))

    def forward(self, step: StepBatch) -> Terms:
        model, exits = self._adapted.model, _exits(self._source)
        with torch.no_grad():
            source = self._source.model.layer_states(step.batch)
        new = model.layer_states(self._adapted.task.encode(step.unlabelled))
        said, says = (
            exits.logits(own).log_softmax(-1) for own in (source, model.layer_states(step.batch))
        )
        drift = kl_div(says, said, reduction="none", log_target=True).sum(-1)
        # One backward pass serves both players, as each term is cut off from the other's weights.
        real, fake = (
            self._is_source(own, self.hidden, self.last) for own in (source, new.detach())
        )
        fooled = self._is_source(new, self.hidden.detach(), self.last.detach())
        return {
            "task": self._distillation * _by_depth(drift),
            "adversarial": _by_depth(softplus(-fooled)),
            "discriminator": _by_depth(softplus(-real)) + _by_depth(softplus(fake)),
        }

    def _is_source(self, states: Tensor, hidden: Tensor, last: Tensor) -> Tensor:
        """(layers, rows) logits. The last row of each matrix is its bias."""
        pairs = zip(_exits(self._source).exits, states, strict=True)
        standard = torch.stack([own.standardise(state) for own, state in pairs])
        units = leaky_relu(states.shape[-1] ** 0.5 * standard @ hidden[:, :-1] + hidden[:, -1:])
        return (units @ last[:, :-1] + last[:, -1:])[..., 0].float()


def _exits(predictor: Predictor) -> Any:
    return predictor.model.tuning


def _by_depth(losses: Tensor) -> Tensor:
    """The mean of (layers, rows), in which layer i weighs i."""
    depths = torch.arange(1, len(losses) + 1, device=losses.device)
    return (depths * losses.mean(1)).sum() / depths.sum()


def _states(predictor: Predictor, rows: Sequence[Example]) -> Tensor:
    batches = list(predictor.batches(rows))
    encoded = (predictor.task.encode([rows[index] for index in own]) for own in batches)
    order = torch.tensor([index for own in batches for index in own])
    return torch.cat(list(map(predictor.model.layer_states, encoded)), 1)[:, order.argsort()]
