"""Builds each part of a run from the config, by its registered name."""

import copy
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from arpo.composer._schema import Config, DataConfig
from arpo.data._corpus import Corpus
from arpo.data._table import ReadOptions
from arpo.errors import ConfigError, InputError, MissingDependencyError, notify, unknown
from arpo.gate import Gate, policies
from arpo.losses import (
    AdaptiveTemperature,
    ContrastiveLoss,
    Disentanglement,
    QuantileMiner,
    TermWeights,
)
from arpo.losses._disentangle import check_measure
from arpo.models import tunings
from arpo.models._backbone import Backbone
from arpo.models._prompted import PromptedModel
from arpo.perturb import Operator, Strategy, operators
from arpo.search import Study, acquisitions
from arpo.tasks._classification import Classification
from arpo.training._strategies import OBJECTIVES, Plan, strategy_space
from arpo.training._trainer import Adversary, Schedule, Trainer

_MEASURES = ("minimize_with", "maximize_with", "condition_with")


def read_options(data: DataConfig) -> ReadOptions:
    no_label = None if data.no_label is None else tuple(data.no_label)
    return ReadOptions(
        tuple(data.text),
        data.label,
        data.domain,
        data.header,
        data.delimiter,
        data.encoding,
        data.section,
        no_label,
    )


@dataclass(frozen=True)
class Parts:
    config: Config
    objects: Mapping[str, Any]  # built by the caller, in place of a name

    def check_names(self) -> None:
        """Finds a mistyped name or option before anything slow is loaded."""
        config = self.config
        self._gate(None)
        self._contrastive()
        for name in {*config.strategy.operators, *config.search.operators}:
            if f"strategy.operators.{name}" not in self.objects:
                operators.check_options(name, config.strategy.operators.get(name, ()))
        for key, name, check in (
            ("model.tuning", config.model.tuning, tunings.get),
            ("search.acquisition", config.search.acquisition, acquisitions.get),
            *((f"loss.{role}", getattr(config.loss, role), check_measure) for role in _MEASURES),
        ):
            if key not in self.objects:
                check(name)
        for name in config.search.prefer:
            if name not in OBJECTIVES:
                raise ConfigError(unknown("objective in search.prefer", name, OBJECTIVES))

    def record_built_tuning(self) -> None:
        """Puts a built tuning's name and length in the config, from which `load` rebuilds it."""
        if (built := self.objects.get("model.tuning")) is None:
            return
        names = [name for name in tunings.names() if tunings.get(name) is type(built)]
        if not names:
            raise ConfigError(
                f"Register {type(built).__name__} in arpo.models.tunings first, or the run could "
                "not be loaded."
            )
        self.config.model.tuning, self.config.model.prefix_length = names[0], built.length

    def usable_operators(self, corpus: Corpus) -> dict[str, Operator]:
        """Those of the default strategy and of the search, less any that cannot run here."""
        config = self.config
        names = [
            name
            for name, options in config.strategy.operators.items()
            if options.get("strength") != 0
        ]
        usable: dict[str, Operator] = {}
        left_out: dict[str, list[str]] = {}
        for name in dict.fromkeys(
            [*(config.search.operators if config.search.trials else ()), *names]
        ):
            try:
                built = self.objects.get(f"strategy.operators.{name}") or operators.create(
                    name, **config.strategy.operators.get(name, {})
                )
            except MissingDependencyError as error:
                left_out.setdefault(str(error), []).append(name)
            except (InputError, TypeError) as error:
                raise ConfigError(f"strategy.operators.{name}: {error}") from error
            else:
                if built.cross_domain and len(corpus.domains) < 2:
                    left_out.setdefault("The source has only one domain.", []).append(name)
                else:
                    usable[name] = built
        for reason, missing in left_out.items():
            notify(f"Left out the operator(s) {', '.join(missing)}. {reason}")
        return usable

    def study(self, usable: Mapping[str, Operator]) -> Study:
        """A study whose first trial is the default strategy."""
        config = self.config
        on = {
            name: op.strength
            for name, op in usable.items()
            if name in config.strategy.operators and op.strength
        }
        default = Plan(on, config.strategy.alpha, getattr(self._gate(None), "threshold", None))
        space = strategy_space({name: op.max_strength for name, op in usable.items()}, default)
        acquisition = self.objects.get("search.acquisition", config.search.acquisition)
        study = Study(
            space, OBJECTIVES, config.seed, acquisition=acquisition, initial=config.search.initial
        )
        study.enqueue(default.as_params(space))
        return study

    def model(self, backbone: Backbone) -> PromptedModel:
        settings = self.config.model
        if "model.tuning" in self.objects:
            return PromptedModel(backbone, copy.deepcopy(self.objects["model.tuning"]))
        options: dict[str, Any] = {"length": settings.prefix_length, "seed": self.config.seed}
        if "invariant_share" in inspect.signature(tunings.get(settings.tuning)).parameters:
            options["invariant_share"] = settings.invariant_share
        return PromptedModel(
            backbone, tunings.create(settings.tuning, backbone=backbone.network, **options)
        )

    def task(self, backbone: Backbone, model: PromptedModel, labels: list[str]) -> Classification:
        room = backbone.positions - model.tuning.length
        if room < 8:
            raise ConfigError(
                f"model.prefix_length={model.tuning.length} leaves no room for text in "
                f"{backbone.positions} positions."
            )
        return Classification(
            backbone.tokenizer, labels, min(self.config.data.max_length, room), model.device
        )

    def trainer(
        self, backbone: Backbone, corpus: Corpus, usable: Mapping[str, Operator], plan: Plan
    ) -> Trainer:
        config, train = self.config, self.config.train
        chosen = [copy.copy(usable[name]) for name in plan.operators]
        for operator, strength in zip(chosen, plan.operators.values(), strict=True):
            operator.strength = strength
        model, strategy = self.model(backbone), Strategy(chosen, pool=corpus.train)
        return Trainer(
            model,
            self.task(backbone, model, corpus.labels),
            corpus,
            Schedule(
                train.steps, train.batch_size, train.lr, train.lr * train.head_lr_factor,
                train.weight_decay, train.warmup, config.loss.ramp, train.balanced, config.seed,
            ),
            self._disentanglement(backbone, corpus),
            Adversary(self._gate(plan.theta), strategy, plan.alpha, config.loss.pair),
        )  # fmt: skip

    def term_weights(self) -> TermWeights:
        return TermWeights(*(getattr(self.config.loss, name) for name in TermWeights._fields))

    def _gate(self, theta: float | None) -> Gate:
        try:
            gate = copy.deepcopy(self.objects.get("gate.name")) or policies.create(
                self.config.gate.name, **self.config.gate.options
            )
        except (InputError, TypeError) as error:
            raise ConfigError(f"gate.options: {error}") from error
        if theta is not None:
            gate.threshold = theta  # type: ignore[union-attr]
        return gate

    def _contrastive(self) -> ContrastiveLoss:
        loss = self.config.loss
        return ContrastiveLoss(
            AdaptiveTemperature(loss.temperature) if loss.adapt_temperature else loss.temperature,
            miner=QuantileMiner(*loss.quantiles) if loss.quantiles else None,
        )

    def _disentanglement(self, backbone: Backbone, corpus: Corpus) -> Disentanglement | None:
        loss = self.config.loss
        if not any(self.term_weights()):
            return None
        return Disentanglement(
            backbone.network.config.hidden_size,
            len(corpus.labels),
            len(corpus.domains),
            weights=self.term_weights(),
            beta_invariant=loss.beta_invariant,
            beta_specific=loss.beta_specific,
            contrastive=self._contrastive(),
            seed=self.config.seed,
            **{role: self.objects.get(f"loss.{role}", getattr(loss, role)) for role in _MEASURES},
        )
