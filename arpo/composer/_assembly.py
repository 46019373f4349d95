"""Builds a run's tasks and its model on a backbone, for training and for loading."""

import copy
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from arpo.composer._fit_schema import task_configs
from arpo.composer._schema import Config
from arpo.data._labels import label_key
from arpo.errors import ConfigError, InputError
from arpo.evaluation._predictor import Predictor
from arpo.models import Tuning, tunings
from arpo.models._backbone import Backbone, process_state
from arpo.models._causal import pack_limit
from arpo.models._prompted import PromptedModel
from arpo.registry import accepted, takes
from arpo.tasks import Task, tasks
from arpo.tasks._tokeniser import Tokeniser
from arpo.types import Head


@dataclass(frozen=True)
class Assembly:
    """Reads the backbone's weights once, however many models it builds.

    Attributes:
        records: For each task, its registered name and its facts, as the manifest has them.
    """

    config: Config
    backbone: Backbone
    records: Mapping[str, Mapping[str, Any]]
    built_tuning: Tuning | None = None

    @functools.cached_property
    def tasks(self) -> dict[str, Task]:
        configs = task_configs(self.config)
        return {name: self._task(configs[name], record) for name, record in self.records.items()}

    def model(self, invariant_share: float | None = None, *, split: bool = False) -> PromptedModel:
        """With an unfitted readout for each task that starts from a closed-form head."""
        settings = self.config.model
        factory, networks = tunings.get(settings.tuning), self._networks
        usual = {"length": settings.prefix_length, "seed": self.config.seed}
        options = {name: value for name, value in usual.items() if takes(factory, name)} | accepted(
            factory,
            invariant_share=invariant_share or settings.invariant_share,
            text_length=max(task.tokeniser.max_length for task in self.tasks.values()),
        )
        try:
            tuning = copy.deepcopy(self.built_tuning) or tunings.create(
                settings.tuning, backbone=networks[0], **options | settings.options
            )
            return PromptedModel(
                self.backbone,
                networks,
                self._heads,
                tuning,
                split=split,
                pack_limit=self._pack_limit,
                readouts=self._readouts if self.config.head.closed_form else (),
            )
        except (ValueError, TypeError) as error:
            raise ConfigError(f"model.tuning={settings.tuning}: {error}") from error

    def frozen_predictors(self) -> dict[str, Predictor]:
        """No tuning, and a readout for every task that can have one."""
        if not self._readouts:
            return {}
        networks = self._networks
        tuning = tunings.create("none", backbone=networks[0])
        return self.predictors(
            PromptedModel(
                self.backbone,
                networks,
                self._heads,
                tuning,
                pack_limit=self._pack_limit,
                readouts=self._readouts,
            )
        )

    def predictors(self, model: PromptedModel) -> dict[str, Predictor]:
        named = enumerate(self.tasks.items())
        return {name: Predictor(model, task, head) for head, (name, task) in named}

    @property
    def _readouts(self) -> list[int]:
        return [
            index
            for index, task in enumerate(self.tasks.values())
            if task.untrained_loss is not None and task.head.kind == "sequence"
        ]

    @property
    def _heads(self) -> list[Head]:
        return [task.head for task in self.tasks.values()]

    @functools.cached_property
    def _networks(self) -> nn.ModuleList:
        return self.backbone.load(
            self._heads, self.config.seed, getattr(torch, self.config.model.dtype)
        )

    @functools.cached_property
    def _pack_limit(self) -> int:
        if self.backbone.family != "causal":
            return 0
        longest = max(task.longest_sequence for task in self.tasks.values())
        return pack_limit(self._networks[0], self._prefix_length() + longest)

    def _prefix_length(self) -> int:
        settings = self.config.model
        return settings.prefix_length if takes(tunings.get(settings.tuning), "length") else 0

    def _task(self, config: Config, record: Mapping[str, Any]) -> Task:
        backbone = self.backbone
        room = backbone.positions - self._prefix_length()
        if room < 8:
            raise ConfigError(
                f"model.prefix_length={self._prefix_length()} leaves no room for text in "
                f"{backbone.positions} positions."
            )
        tokeniser = Tokeniser(
            backbone.tokenizer,
            backbone.family,
            room,
            config.data.max_length,
            process_state().device,
            backbone.input_prefix,
        )
        options = config.task.options | record["facts"]
        if words := config.task.label_words:
            spelled = {label_key(label): label for label in record["facts"].get("labels", ())}
            options["label_words"] = {
                spelled.get(label_key(k), k): word for k, word in words.items()
            }
        # The whole run has one say on this, which a loaded run takes from its caller.
        options.pop("run_code", None)
        options |= accepted(tasks.get(record["task"]), run_code=self.config.task.run_code)
        try:
            return tasks.create(record["task"], tokeniser=tokeniser, **options)
        except (InputError, TypeError) as error:
            raise ConfigError(f"task.options: {error}") from error
