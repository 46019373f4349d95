"""What a search within a budget tries, what each candidate costs, and how it is scored."""

import math
import statistics
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from arpo.data import Corpus
from arpo.errors import require
from arpo.evaluation import Predictor, fixed_sample, search_scores
from arpo.experiments._front import OBJECTIVES
from arpo.models import TopLoRA
from arpo.search import Choice, Float
from arpo.training import (
    ENGLISH_BACKBONE,
    INFERENCE_BACKBONE,
    MULTILINGUAL_BACKBONE,
    PASSES,
    Trainer,
    default_steps,
    suited_backbone,
    validation_predictor,
)

# The others that are tried beside each usual backbone, with their cost as a multiple of its own.
_OTHER_BACKBONES = {
    ENGLISH_BACKBONE: {"intfloat/e5-base-v2": 3.5, "sentence-transformers/all-MiniLM-L6-v2": 0.5},
    MULTILINGUAL_BACKBONE: {"sentence-transformers/paraphrase-multilingual-mpnet-base-v2": 3.5},
    INFERENCE_BACKBONE: {"cross-encoder/nli-deberta-v3-xsmall": 0.8},
}
_LENGTHS = (64, 128, 256)
_CHARACTERS_PER_TOKEN = 4
_TIMED_ROWS = 15
_KEYS = {
    "backbone": "model.name",
    "share": "model.options.share",
    "passes": "train.steps",
    "lr": "train.lr",
    "length": "data.max_length",
    "attack": "strategy.operators.fgsm.strength",
}


class Candidates:
    """The space of backbone, depth, passes, rate, length and attack.

    Args:
        given: The keys that the user has set, which are not searched, and "train.batch_size".
    """

    def __init__(self, corpora: Collection[Corpus], given: Mapping[str, Any]) -> None:
        self.corpora = corpora
        self._batch_size = given["train.batch_size"]
        backbone = given.get("model.name") or suited_backbone(corpora).name
        self._costs = {backbone: 1.0} | _OTHER_BACKBONES.get(backbone, {})
        rows = [row for corpus in corpora for row in fixed_sample(corpus.train, 500)]
        self._tokens = [len(row.text + (row.pair or "")) / _CHARACTERS_PER_TOKEN for row in rows]
        # A shorter length is a candidate only where it would cut a tenth of the rows.
        longest = sorted(self._tokens)[int(0.9 * len(rows))]
        choices: dict[str, list[Any]] = {
            "backbone": list(self._costs),
            "share": [TopLoRA.encoder_share, 1 / 6, 1 / 2, 2 / 3],
            "passes": [PASSES, 0, 1, 6],
            "length": [0, *(length for length in _LENGTHS if length < longest)],
            "attack": [0.0, 0.02, 0.1],
        }
        space = {name: Choice(values) for name, values in choices.items() if len(values) > 1}
        every = space | {"lr": Float(5e-4, 6e-3, log=True)}
        self.space = {name: part for name, part in every.items() if _KEYS[name] not in given}
        require(bool(self.space), "search.budget has nothing to search, as every key is set.")
        self._default: dict[str, Any] = {
            "backbone": backbone,
            "share": TopLoRA.encoder_share,
            "passes": PASSES,
            "lr": TopLoRA.learning_rate,
            "length": 0,  # the model's limit
            "attack": 0.0,
        }

    def first(self) -> list[dict[str, Any]]:
        """Returns the default, and then the changes to it that most often gain."""
        rows = sum(len(corpus.train) for corpus in self.corpora)
        changes: list[dict[str, Any]] = [{}]
        if rows < TopLoRA.fewest_rows:  # where the default is not tuned
            changes.insert(0, {"passes": 0})
        changes += [{"backbone": name, "passes": 0} for name in list(self._costs)[1:]]
        changes += [{"share": 1 / 2}, {"attack": 0.02}, {"passes": 0}]
        return [self._within_the_space(change) for change in changes]

    def untuned(self) -> dict[str, Any]:
        return self._within_the_space({}) | {"passes": 0}

    def keys(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the config keys that a point stands for."""
        values = dict(params)
        if values.get("passes"):
            values["passes"] = default_steps(
                self.corpora, self._batch_size, has_fitted_head=True, passes=values["passes"]
            )
        if not values.get("length"):
            values.pop("length", None)
        return {_KEYS[name]: value for name, value in values.items()}

    def distinct(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Returns a value that is equal for two points that give the same model."""
        keys = self.keys(params)
        if keys.get("train.steps") == 0:
            return {key: keys.get(key) for key in ("model.name", "data.max_length")}
        return keys

    def cost(self, params: Mapping[str, Any]) -> float:
        """Estimates the work, in passes of the default backbone over the rows."""
        point = self._default | dict(params)
        read = sum(min(tokens, point["length"] or math.inf) for tokens in self._tokens)
        tuning = 2.2 * point["share"] * point["passes"] * (2 if point["attack"] else 1)
        return self._costs[point["backbone"]] * (2 + tuning) * read / max(1, sum(self._tokens))

    def _within_the_space(self, change: Mapping[str, Any]) -> dict[str, Any]:
        point = self._default | dict(change)
        return {name: point[name] for name in self.space}


def candidate_scores(trainer: Trainer) -> dict[str, float]:
    """Scores on the validation rows. Latency is the median time for one text, in milliseconds."""
    by_task = []
    for task, corpus in trainer.corpora.items():
        predictor = validation_predictor(Predictor.of(trainer.model, task), corpus, trainer.args)
        with trainer.context.before_refit(task):
            scores = search_scores(predictor, corpus.validation)
        times = []
        for row in fixed_sample(corpus.validation, _TIMED_ROWS):
            unseen = replace(row, text=f"{row.text} .")  # whose states are not cached
            began = time.perf_counter()
            predictor.predict([unseen])
            times.append(1000 * (time.perf_counter() - began))
        by_task.append(scores | {"latency": statistics.median(times)})
    return {name: statistics.fmean(scores[name] for scores in by_task) for name in OBJECTIVES}
