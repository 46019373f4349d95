"""Runs the backbone once for each text, for as long as its weights stay the same."""

from collections import ChainMap
from collections.abc import Callable, ItemsView, Sequence
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from arpo.evaluation import Predictor
from arpo.models import PromptedModel, States
from arpo.types import Example


class _View(ChainMap[bytes, list[Tensor | None]]):
    """Stands for the one dict in its `maps`, which can be swapped for another."""

    def items(self) -> ItemsView[bytes, list[Tensor | None]]:
        """The dict's own, which are in order and can be reversed."""
        return self.maps[0].items()


class FeatureCache:
    """The backbone's states for one task.

    While the model reads texts just as the frozen backbone does, the two share their states.

    Args:
        rows: A few rows, whose features show whether the tuned weights have changed.
        untuned: Gives the same model with no tuning.
    """

    def __init__(
        self,
        model: PromptedModel,
        task: str,
        rows: Sequence[Example],
        untuned: Callable[[], PromptedModel],
    ) -> None:
        self._model = model
        self._task = task
        self._rows = rows
        self._untuned = untuned
        # Every predictor holds this one view, so `forget` also reaches those given out earlier.
        self._states = _View()
        self._features: Tensor | None = None

    def predictor(self) -> Predictor:
        predictor = Predictor.of(self._model, self._task)
        if self._task not in self._model.tasks_with_readouts:
            return predictor
        features = self._sample_features(self._model)
        if self._features is None or not torch.equal(features, self._features):
            is_frozen = self._reads_as_frozen(features)
            self._states.maps = [self._model.backbone.untuned_states if is_frozen else {}]
            self._features = features
        return predictor.remembering(cast(States, self._states))

    def forget(self) -> None:
        """Call it whenever the tuned weights change."""
        self._states.maps = [{}]
        self._features = None

    def _reads_as_frozen(self, features: Tensor) -> bool:
        if self._model.tuning.length or self._model.is_split:
            return False
        return torch.equal(features, self._sample_features(self._untuned()))

    def _sample_features(self, model: PromptedModel) -> Tensor:
        """It counts as no work."""
        tokens_seen = model.tokens_seen
        predictor = replace(Predictor.of(model, self._task), respeller=None)
        features = predictor.features(self._rows)["head"]
        model.tokens_seen = tokens_seen
        return features
