"""What a run does around its tuning: the closed-form start, self-training and respelling."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from arpo.data._corpus import Corpus
from arpo.errors import notify
from arpo.evaluation._predictor import Predictor, States
from arpo.evaluation._scores import fixed_sample
from arpo.spelling import Respeller
from arpo.training._head.recipe import HeadRecipe
from arpo.training._head.stages import fit_readout, self_train_readout
from arpo.types import Progress

Predictors = Mapping[str, Predictor]  # by the name of their task
_RESPELLING_ROWS = 1000
_MOST_RESPELLING_COST = 0.005  # of accuracy


@dataclass(frozen=True)
class Stages:
    """Each stage applies to the tasks that can take it.

    Attributes:
        build_frozen: Gives the backbone with no tuning, and a readout for each task that can have
            one. Those tasks' scores are the run's baseline.
        baseline: Whether they are wanted.
        frozen_states: That model's features, by task. Runs on the same backbone may share them.
    """

    corpora: Mapping[str, Corpus]
    recipe: HeadRecipe
    build_frozen: Callable[[], Predictors]
    baseline: bool
    self_training: bool
    respelling: bool
    frozen_states: dict[str, States] = field(default_factory=dict)

    def fit_start(self, predictors: Predictors, progress: Progress) -> dict[str, Any]:
        """The readouts' "weights" for an untrained model, and what was chosen for its "heads"."""
        model = next(iter(predictors.values())).model
        heads = {
            name: fit_readout(
                self.remembering(name, own), self.corpora[name], self.recipe, progress
            )
            for name, own in predictors.items()
            if model.readout(own.head)
        }
        # One pass with no gradient, which counts half, whether or not its states were at hand.
        tokens = sum(
            len(sequence) + model.tuning.length
            for name in heads
            for (sequence,) in predictors[name].task.sequences(self.corpora[name].train)
        )
        return {"weights": model.readout_weights(), "heads": heads, "tokens": tokens / 2}

    def baselines(self, progress: Progress) -> Predictors:
        """The closed-form head on the frozen backbone, and no other stage."""
        frozen = self._frozen if self.baseline else {}
        for name, own in frozen.items():
            fit_readout(own, self.corpora[name], replace(self.recipe, build_terms=None), progress)
        return frozen

    def remembering(self, name: str, predictor: Predictor) -> Predictor:
        """It takes the frozen model's states, if its own are the same."""
        model = predictor.model
        if model.readout(predictor.head) is None or model.tuning.length or model.is_split:
            return predictor.remembering()
        frozen, rows = self._frozen[name], self.corpora[name].train[:2]
        ours, theirs = (
            replace(own, states=None).features(rows)["head"] for own in (predictor, frozen)
        )
        return predictor.remembering(frozen.states if torch.equal(ours, theirs) else None)

    def self_train(
        self, name: str, predictor: Predictor, head: dict[str, Any] | None, progress: Progress
    ) -> dict[str, Any] | None:
        corpus = self.corpora[name]
        if not (self.self_training and corpus.unlabelled and head and predictor.task.labels):
            return None
        return self_train_readout(predictor, corpus, self.recipe, head, progress)

    def respell(self, name: str, predictor: Predictor) -> tuple[Predictor, dict[str, Any] | None]:
        """Puts a respeller before the model, unless that costs more than a row and half a point."""
        corpus = self.corpora[name]
        if not (self.respelling and predictor.task.labels):
            return predictor, None
        texts = (text for row in corpus.train for text in (row.text, row.pair) if text)
        respeller = Respeller.from_texts(texts, predictor.task.tokeniser.tokenizer)
        respelling = replace(predictor, respeller=respeller)
        rows = fixed_sample(corpus.validation, _RESPELLING_ROWS)
        before, after = (int((own.margins(rows) > 0).sum()) for own in (predictor, respelling))
        used = before - after <= max(1, _MOST_RESPELLING_COST * len(rows))
        if not used:
            notify(
                f"Respelling is off: with it, {before - after} more of {len(rows)} validation rows "
                "are wrong."
            )
        record = {"used": used, "accuracy": after / len(rows), "without": before / len(rows)}
        return respelling if used else predictor, record

    @functools.cached_property
    def _frozen(self) -> Predictors:
        return {
            name: own.remembering(self.frozen_states.setdefault(name, {}))
            for name, own in self.build_frozen().items()
            if own.model.readout(own.head)
        }
