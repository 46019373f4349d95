"""What a search within a budget tries, what each candidate costs, and how it is scored."""

import math
import statistics
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from arpo.data import Corpus
from arpo.errors import require, unknown
from arpo.evaluation import Predictor, fixed_sample, search_scores
from arpo.search import Choice, Float
from arpo.training._arguments import default_steps
from arpo.training._backbone_choice import (
    ENGLISH_BACKBONE,
    INFERENCE_BACKBONE,
    MULTILINGUAL_BACKBONE,
    suited_backbone,
)
from arpo.training._prior import validation_predictor
from arpo.training._stages.refit import before_the_refit

if TYPE_CHECKING:
    from arpo.training._trainer import Trainer

OBJECTIVES = {"accuracy": "max", "robustness": "max", "latency": "min"}
# The others that are tried beside each usual backbone, with their cost as a multiple of its own.
_OTHER_BACKBONES = {
    ENGLISH_BACKBONE: {"intfloat/e5-base-v2": 3.5, "sentence-transformers/all-MiniLM-L6-v2": 0.5},
    MULTILINGUAL_BACKBONE: {"sentence-transformers/paraphrase-multilingual-mpnet-base-v2": 3.5},
    INFERENCE_BACKBONE: {"cross-encoder/nli-deberta-v3-xsmall": 0.8},
}
_LENGTHS = (64, 128, 256)
_CHARACTERS_PER_TOKEN = 4
_TIMED_ROWS = 15
_USUAL: dict[str, Any] = {"share": 1 / 3, "passes": 3, "lr": 2e-3, "length": 0, "attack": 0.0}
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
        self._corpora = corpora
        self._batch_size = given["train.batch_size"]
        backbone = given.get("model.name") or suited_backbone(corpora).name
        self._costs = {backbone: 1.0} | _OTHER_BACKBONES.get(backbone, {})
        rows = [row for corpus in corpora for row in fixed_sample(corpus.train, 500)]
        self._tokens = [len(row.text + (row.pair or "")) / _CHARACTERS_PER_TOKEN for row in rows]
        # A shorter length is a candidate only where it would cut a tenth of the rows.
        longest = sorted(self._tokens)[int(0.9 * len(rows))]
        choices: dict[str, list[Any]] = {
            "backbone": list(self._costs),
            "share": [1 / 3, 1 / 6, 1 / 2, 2 / 3],
            "passes": [3, 0, 1, 6],
            "length": [0, *(length for length in _LENGTHS if length < longest)],
            "attack": [0.0, 0.02, 0.1],
        }
        space = {name: Choice(values) for name, values in choices.items() if len(values) > 1}
        every = space | {"lr": Float(5e-4, 6e-3, log=True)}
        self.space = {name: part for name, part in every.items() if _KEYS[name] not in given}
        require(bool(self.space), "search.budget has nothing to search, as every key is set.")
        self._usual: dict[str, Any] = _USUAL | {"backbone": backbone}

    def first(self) -> list[dict[str, Any]]:
        """The default, and then the changes to it that most often gain."""
        changes: list[dict[str, Any]] = [{}]
        changes += [{"backbone": name, "passes": 0} for name in list(self._costs)[1:]]
        changes += [{"share": 1 / 2}, {"attack": 0.02}, {"passes": 0}]
        return [self._within_the_space(change) for change in changes]

    def untuned(self) -> dict[str, Any]:
        return self._within_the_space({}) | {"passes": 0}

    def keys(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """The config keys that a point stands for."""
        values = dict(params)
        if values.get("passes"):
            values["passes"] = default_steps(
                self._corpora, self._batch_size, from_scratch=False, passes=values["passes"]
            )
        if not values.get("length"):
            values.pop("length", None)
        return {_KEYS[name]: value for name, value in values.items()}

    def distinct(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Equal for two points that give the same model."""
        keys = self.keys(params)
        if keys.get("train.steps") == 0:
            return {key: keys.get(key) for key in ("model.name", "data.max_length")}
        return keys

    def cost(self, params: Mapping[str, Any]) -> float:
        """In passes of the usual backbone over the rows."""
        point = self._usual | dict(params)
        read = sum(min(tokens, point["length"] or math.inf) for tokens in self._tokens)
        tuning = 2.2 * point["share"] * point["passes"] * (2 if point["attack"] else 1)
        return self._costs[point["backbone"]] * (2 + tuning) * read / max(1, sum(self._tokens))

    def _within_the_space(self, change: Mapping[str, Any]) -> dict[str, Any]:
        point = self._usual | dict(change)
        return {name: point[name] for name in self.space}


def candidate_scores(trainer: "Trainer") -> dict[str, float]:
    """On the validation rows. Latency is the median time for one text, in milliseconds."""
    by_task = []
    for task, corpus in trainer.corpora.items():
        predictor = validation_predictor(Predictor.of(trainer.model, task), corpus, trainer.args)
        with before_the_refit(trainer, task):
            scores = search_scores(predictor, corpus.validation)
        times = []
        for row in fixed_sample(corpus.validation, _TIMED_ROWS):
            unseen = replace(row, text=f"{row.text} .")  # whose states are not cached
            began = time.perf_counter()
            predictor.predict([unseen])
            times.append(1000 * (time.perf_counter() - began))
        by_task.append(scores | {"latency": statistics.median(times)})
    return {name: statistics.fmean(scores[name] for scores in by_task) for name in OBJECTIVES}


def front_of(trials: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Those that no other matches on every objective and beats on one."""
    scored = [(trial, _merits(trial["values"])) for trial in trials if "values" in trial]
    return [
        trial
        for trial, merits in scored
        if not any(
            other != merits and all(other[name] >= merits[name] for name in OBJECTIVES)
            for _, other in scored
        )
    ]


def preferred(
    front: Sequence[dict[str, Any]], weights: Mapping[str, float], limits: Mapping[str, float]
) -> dict[str, Any]:
    """The best weighted sum among those within the `limits`, or else of the nearest to them.

    With no weights it is the most accurate, and robustness breaks a tie.
    """
    weights = weights or {"accuracy": 1.0, "robustness": 0.01}
    bounds = _merits(limits)

    def rank(trial: dict[str, Any]) -> tuple[float, float]:
        merits = _merits(trial["values"])
        missed = sum(
            max(0, bound - merits[name]) / (abs(bound) or 1) for name, bound in bounds.items()
        )
        return -missed, sum(weight * merits[name] for name, weight in weights.items())

    return max(front, key=rank)


def is_clearly_ahead(trial: Mapping[str, Any], other: Mapping[str, Any], rows: int) -> bool:
    """By more than two of the `rows`, and half a standard error. The best of many is lucky."""
    accuracy = other["values"]["accuracy"]
    error = math.sqrt(max(0.0, accuracy * (1 - accuracy)) / rows)
    return trial["values"]["accuracy"] - accuracy > max(2.5 / rows, error / 2)


def check_objectives(*given: Mapping[str, float]) -> None:
    for name in (name for names in given for name in names):
        require(name in OBJECTIVES, unknown("objective of search.budget", name, OBJECTIVES))


def _merits(values: Mapping[str, float]) -> dict[str, float]:
    """More is better in each."""
    return {name: -value if OBJECTIVES[name] == "min" else value for name, value in values.items()}
