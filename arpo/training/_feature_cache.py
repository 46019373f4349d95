"""Runs the backbone once for each text, for as long as its weights stay the same."""

import functools
from collections import ChainMap
from collections.abc import ItemsView, Mapping
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from arpo.data import Corpus
from arpo.evaluation import Predictor
from arpo.models import PromptedModel, States


class _View(ChainMap[bytes, list[Tensor | None]]):
    """Stands for the one dict in its `maps`, which can be swapped for another."""

    def items(self) -> ItemsView[bytes, list[Tensor | None]]:
        """Returns the dict's items, which are in order and can be reversed."""
        return self.maps[0].items()


class FeatureCache:
    """The backbone's states for each task of a model.

    While the model reads texts just as the frozen backbone does, the two share their states.
    """

    def __init__(self, model: PromptedModel, corpora: Mapping[str, Corpus]) -> None:
        self._model = model
        # The features of a few rows show whether the tuned weights have changed.
        self._sample_rows = {task: corpus.train[:2] for task, corpus in corpora.items()}
        self._sample_features: dict[str, Tensor] = {}
        # Every predictor holds its task's one view, so `forget` reaches those given out earlier.
        self._states = {task: _View() for task in corpora}

    @functools.cached_property
    def untuned_model(self) -> PromptedModel:
        """The same model with no tuning."""
        model = self._model.untrained(tuning="none", tuning_options={}, closed_form_head=True)
        model.cut_at(self._model.tuning.frozen_layers)
        return model

    def predictor(self, task: str) -> Predictor:
        predictor = Predictor.of(self._model, task)
        if task not in self._model.tasks_with_readouts:
            return predictor
        features = self._embed_sample(self._model, task)
        known = self._sample_features.get(task)
        if known is None or not torch.equal(features, known):
            is_frozen = self._reads_as_frozen(task, features)
            self._states[task].maps = [self._model.backbone.untuned_states if is_frozen else {}]
            self._sample_features[task] = features
        return predictor.remembering(cast(States, self._states[task]))

    def forget(self) -> None:
        """Call it whenever the tuned weights change."""
        for view in self._states.values():
            view.maps = [{}]
        self._sample_features.clear()

    def _reads_as_frozen(self, task: str, features: Tensor) -> bool:
        if self._model.tuning.length or self._model.is_split:
            return False
        return torch.equal(features, self._embed_sample(self.untuned_model, task))

    def _embed_sample(self, model: PromptedModel, task: str) -> Tensor:
        """The pass is left out of the model's count of tokens."""
        tokens_seen = model.tokens_seen
        predictor = replace(Predictor.of(model, task), respeller=None)
        features = predictor.features(self._sample_rows[task])["head"]
        model.tokens_seen = tokens_seen
        return features
