"""TextAttack's own recipes, run against a model."""

import zlib
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor

from arpo.evaluation._intervals import share
from arpo.evaluation._predictor import Scorable
from arpo.perturb import build_recipe, corpora, harmless, load_textattack, seeded_globally
from arpo.tasks import Task
from arpo.types import Example, Progress

RECIPES = {
    "deepwordbug": ("DeepWordBugGao2018", ("stopwords",)),
    "pruthi": ("Pruthi2019", ("stopwords",)),
    "pwws": ("PWWSRen2019", ("stopwords", "wordnet")),
}
_EXAMPLES_SHOWN = 5


class Victim(Protocol):
    @property
    def labels(self) -> list[str]: ...

    def predict_proba(self, texts: Sequence[Any]) -> Tensor: ...


def textattack_victim(model: Victim) -> Any:
    """A model from `arpo.load` as a TextAttack `ModelWrapper`. Class i is `model.labels[i]`.

    TextAttack takes the highest score for the answer. So where the model has thresholds, the
    scores are its probabilities divided by them, and scaled to a sum of 1.

    Example:
        >>> victim = textattack_victim(arpo.load("runs/reviews"))
        >>> victim(["Broke after a week."]).shape
        (1, 2)
    """
    predictor = getattr(model, "_predictor", None)
    return _wrapped(model, predictor.task if predictor else None)


def _wrapped(model: Victim, task: Task | None) -> Any:
    thresholds = None
    if task is not None and task.layout == "classification":
        thresholds = getattr(task, "thresholds", None)

    class Wrapper(load_textattack().models.wrappers.ModelWrapper):  # type: ignore[misc]
        def __init__(self) -> None:
            self.model = model

        def __call__(self, texts: Sequence[Any], **_: Any) -> Any:
            scores = model.predict_proba(texts)
            if thresholds is not None:
                scores = scores / scores.new_tensor(thresholds)
                scores = scores / scores.sum(-1, keepdim=True)
            return scores.numpy()

    return Wrapper()


@dataclass(frozen=True)
class _Classifier:
    predictor: Scorable
    labels: list[str]
    template: str
    known: dict[object, Tensor] = field(default_factory=dict)

    def predict_proba(self, texts: Sequence[Any]) -> Tensor:
        pairs = ((text, None) if isinstance(text, str) else text for text in texts)
        rows = [Example(text, pair=pair, template=self.template) for text, pair in pairs]
        keys: Sequence[object] = rows
        # An attack edits words beyond the cut too, and the model reads all of those texts alike.
        if inner := self.predictor.white_box:
            keys = [row[0]["id"].tobytes() for row in inner.task.sequences(inner.respelt(rows))]
        new = {key: row for key, row in zip(keys, rows, strict=True) if key not in self.known}
        self.known.update(zip(new, self.predictor.logits([*new.values()]), strict=True))
        return self.predictor.task.probabilities(torch.stack([self.known[key] for key in keys]))


def recipe_scores(
    predictor: Scorable, examples: Sequence[Example], name: str, progress: Progress
) -> dict[str, Any]:
    model = _Classifier(predictor, list(predictor.task.labels), examples[0].template)
    recipe, needed = RECIPES[name]
    textattack = load_textattack()
    with corpora(*needed):
        attack = build_recipe(recipe, _wrapped(model, predictor.task))
    results = textattack.attack_results
    survived, flipped, queries = [], list[dict[str, Any]](), 0
    for done, row in enumerate(examples):
        progress(f"TextAttack {name}", done, len(examples))
        model.known.clear()
        fields = OrderedDict(
            (key, harmless(text))
            for key, text in (("text", row.text), ("pair", row.pair))
            if text is not None
        )
        with seeded_globally(zlib.crc32(row.text.encode())):
            result = attack.attack(fields, model.labels.index(row.label or ""))
        survived.append(isinstance(result, results.FailedAttackResult))
        queries += result.num_queries
        if isinstance(result, results.SuccessfulAttackResult) and len(flipped) < _EXAMPLES_SHOWN:
            after = result.perturbed_result
            flipped.append(
                {
                    "text": result.original_result.attacked_text.text,
                    "attacked": after.attacked_text.text,
                    "label": row.label,
                    "predicted": model.labels[int(after.output)],
                }
            )
    progress(f"TextAttack {name}", len(examples), len(examples))
    return {
        "rows": len(examples),
        **share(survived),
        "queries": queries,
        "flipped": flipped,
    }
