"""Builds the parts of a training from the config, by their registered names."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from arpo.composer._assembly import Assembly
from arpo.composer._schema import Config, LossConfig
from arpo.data._corpus import Corpus
from arpo.errors import ConfigError, InputError, MissingDependencyError, RunError, notify
from arpo.evaluation._predictor import Predictor, States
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
from arpo.models._layers import recompute_layers
from arpo.models._prompted import PromptedModel
from arpo.models._transfer import inherit_all, inherit_invariant
from arpo.perturb import Operator, Strategy, operators
from arpo.runs._folder import WEIGHTS, RunFolder
from arpo.training._head.recipe import HeadRecipe
from arpo.training._objective import Objective
from arpo.training._stages import Stages
from arpo.training._strategies import Plan
from arpo.training._team import Team
from arpo.training._trackers import check_trackers
from arpo.training._trainer import Trainer
from arpo.training._updates import Schedule, Updates

SEARCHED_LOSS_KEYS = (*TermWeights._fields, "temperature")
_MEASURES = ("minimize_with", "maximize_with", "condition_with")
_FEWEST_ROWS_FOR_TERMS = 4


@dataclass(frozen=True)
class Parts:
    config: Config
    objects: Mapping[str, Any]  # built by the caller, in place of a name

    @property
    def has_terms(self) -> bool:
        return any(_term_weights(self.config.loss)) or self.config.search.losses

    def check(self) -> None:
        """Finds a mistyped name or option before anything slow is loaded."""
        config = self.config
        self.gate(None)
        _contrastive(config.loss)
        check_trackers(config.train.trackers)
        for name in {*config.strategy.operators, *config.search.operators}:
            if f"strategy.operators.{name}" not in self.objects:
                operators.check_options(name, config.strategy.operators.get(name, ()))
        for role in _MEASURES:
            if f"loss.{role}" not in self.objects:
                check_measure(getattr(config.loss, role))
        tunings.check_options(config.model.tuning, config.model.options)
        if "length" in config.model.options:
            raise ConfigError("Set model.prefix_length, and not model.options.length.")
        if self.has_terms and config.train.batch_size < _FEWEST_ROWS_FOR_TERMS:
            raise ConfigError(
                "The disentanglement terms compare rows, so train.batch_size must be "
                f"{_FEWEST_ROWS_FOR_TERMS} or more, got {config.train.batch_size}."
            )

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
        self.config.model.tuning = names[0]
        self.config.model.prefix_length = built.length or self.config.model.prefix_length

    def inherited_weights(self) -> dict[str, torch.Tensor] | None:
        if self.config.transfer.run is None:
            return None
        folder = RunFolder(self.config.transfer.run)
        folder.manifest()
        if not folder.has(WEIGHTS):
            raise RunError(f"transfer.run: {folder.path} has no model yet. Finish that run first.")
        return folder.read_weights(WEIGHTS)

    def usable_operators(self, corpora: Mapping[str, Corpus]) -> dict[str, Operator]:
        """Those of the default strategy and of the search, less any that cannot run here."""
        config = self.config
        named = [
            name for name, own in config.strategy.operators.items() if own.get("strength") != 0
        ]
        one_domain = all(len({row.domain for row in own.train}) < 2 for own in corpora.values())
        usable: dict[str, Operator] = {}
        left_out: dict[str, list[str]] = {}
        for name in dict.fromkeys(
            [*(config.search.operators if config.search.trials else ()), *named]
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
                if built.cross_domain and one_domain:
                    left_out.setdefault("The source has only one domain.", []).append(name)
                else:
                    usable[name] = built
        for reason, missing in left_out.items():
            notify(f"Left out the operator(s) {', '.join(missing)}. {reason}")
        return usable

    def gate(self, theta: float | None) -> Gate:
        try:
            gate = copy.deepcopy(self.objects.get("gate.name")) or policies.create(
                self.config.gate.name, **self.config.gate.options
            )
        except (InputError, TypeError) as error:
            raise ConfigError(f"gate.options: {error}") from error
        if theta is not None:
            gate.threshold = theta  # type: ignore[union-attr]
        return gate

    def trainer(
        self,
        assembly: Assembly,
        corpora: Mapping[str, Corpus],
        usable: Mapping[str, Operator],
        inherited: Mapping[str, torch.Tensor] | None,
        start: Mapping[str, torch.Tensor],
        plan: Plan,
    ) -> Trainer:
        """`start` holds the weights of the readouts."""
        config, train, team = self.config, self.config.train, Team()
        if train.batch_size % team.size:
            raise ConfigError(
                f"train.batch_size={train.batch_size} does not divide among {team.size} processes."
            )
        model = assembly.model(plan.settings.get("invariant_share"), split=self.has_terms)
        model.load_readouts(start)
        if train.checkpointing:
            recompute_layers(model.body)
        chosen = [copy.copy(usable[name]) for name in plan.operators]
        for operator, strength in zip(chosen, plan.operators.values(), strict=True):
            operator.strength = strength
        objectives = {
            name: Objective(
                predictor,
                corpora[name],
                self._disentanglement(plan, predictor, corpora[name]),
                Strategy(chosen, pool=corpora[name].train),
                config.strategy.reach,
                config.loss.pair,
                getattr(torch, train.mixed_precision, None),
                team,
            )
            for name, predictor in assembly.predictors(model).items()
        }
        same = ("steps", "batch_size", "accumulate", "lr", "weight_decay", "warmup", "balanced")
        schedule = Schedule(
            head_lr=train.lr * train.head_lr_factor * model.head_rate(),
            ramp=config.loss.ramp,
            seed=config.seed,
            **{name: getattr(train, name) for name in same},
        )
        float16 = "float16" in (train.mixed_precision, config.model.dtype)
        updates = Updates(
            model, schedule, team, float16=float16, after=self._inherit(model, inherited)
        )
        return Trainer(
            model,
            objectives,
            schedule,
            updates,
            self.gate(plan.theta),
            plan.alpha,
            team,
            keep_best=train.keep_best,
        )

    def stages(
        self, assembly: Assembly, corpora: Mapping[str, Corpus], frozen_states: dict[str, States]
    ) -> Stages:
        config, head = self.config, self.config.head
        recipe = HeadRecipe(
            head.penalty,
            self._head_terms if head.split else None,
            head.independence,
            head.invariant_width,
            head.search,
            config.train.balanced,
            config.seed,
        )
        return Stages(
            corpora,
            recipe,
            assembly.frozen_predictors,
            config.evaluation.baseline,
            head.self_training,
            config.model.respell,
            frozen_states,
        )

    def _head_terms(
        self, di_width: int, ds_width: int, labels: int, domains: int, weight: float
    ) -> Disentanglement:
        """The ridge objective already keeps the label in DI."""
        return Disentanglement(
            di_width,
            labels,
            domains,
            specific_width=ds_width,
            weights=TermWeights(weight, 0.1, 0, 0, conditional=weight / 4),
            beta_invariant=0,
            beta_specific=self.config.loss.beta_specific,
            seed=self.config.seed,
            **self._measures(),
        )

    def _measures(self) -> dict[str, Any]:
        loss = self.config.loss
        return {role: self.objects.get(f"loss.{role}", getattr(loss, role)) for role in _MEASURES}

    def _inherit(
        self, model: PromptedModel, weights: Mapping[str, torch.Tensor] | None
    ) -> Callable[[], None] | None:
        """Returns what holds the kept weights still, if anything does."""
        if weights is None:
            return None
        if self.config.transfer.keep == "all" or not model.tuning.length:
            inherit_all(model, weights)
            return None
        put_back = inherit_invariant(model, weights)
        return put_back if self.config.transfer.freeze else None

    def _disentanglement(
        self, plan: Plan, predictor: Predictor, corpus: Corpus
    ) -> Disentanglement | None:
        if not self.has_terms:
            return None
        loss, searched = self.config.loss, plan.settings
        if searched:
            same: dict[str, Any] = {name: searched[name] for name in SEARCHED_LOSS_KEYS}
            quantiles = [searched["positive_quantile"], searched["negative_quantile"]]
            loss = replace(loss, **same, quantiles=quantiles)
        di_width, ds_width = predictor.model.feature_widths(predictor.head)
        return Disentanglement(
            di_width,
            predictor.task.classes,
            len(corpus.domains),
            weights=_term_weights(loss),
            beta_invariant=loss.beta_invariant,
            beta_specific=loss.beta_specific,
            contrastive=_contrastive(loss),
            seed=self.config.seed,
            specific_width=ds_width,
            **self._measures(),
        )


def _term_weights(loss: LossConfig) -> TermWeights:
    return TermWeights(*(getattr(loss, name) for name in TermWeights._fields))


def _contrastive(loss: LossConfig) -> ContrastiveLoss:
    return ContrastiveLoss(
        AdaptiveTemperature(loss.temperature) if loss.adapt_temperature else loss.temperature,
        miner=QuantileMiner(*loss.quantiles) if loss.quantiles else None,
    )
