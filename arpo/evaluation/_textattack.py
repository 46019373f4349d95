"""Runs TextAttack's recipes against a model."""

import zlib
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from arpo.evaluation._flips import ExamplePicker, Flip
from arpo.evaluation._intervals import share
from arpo.evaluation._predictor import Scorable
from arpo.perturb import build_recipe, corpora, harmless, load_textattack, seeded_globally
from arpo.tasks import Task
from arpo.types import Example, Progress


class _Recipe(NamedTuple):
    class_name: str  # in `textattack.attack_recipes`
    corpora: tuple[str, ...]  # the NLTK data that it reads


RECIPES = {
    "deepwordbug": _Recipe("DeepWordBugGao2018", ("stopwords",)),
    "pruthi": _Recipe("Pruthi2019", ("stopwords",)),
    "pwws": _Recipe("PWWSRen2019", ("stopwords", "wordnet")),
}
_EXAMPLES_SHOWN = 5


class Victim(Protocol):
    @property
    def labels(self) -> list[str]: ...

    def predict_proba(self, texts: Sequence[Any]) -> Tensor: ...


def textattack_victim(model: Victim) -> Any:
    """Wraps a model from `arpo.load` as a TextAttack `ModelWrapper`. Class i is `model.labels[i]`.

    TextAttack takes the highest score for the answer. So where the model has thresholds, the
    scores are its probabilities divided by them, and scaled to a sum of 1.

    Example:
        >>> victim = textattack_victim(arpo.load("runs/reviews"))
        >>> victim(["Broke after a week."]).shape
        (1, 2)
    """
    predictor = getattr(model, "predictor", None)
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
class _CachedVictim:
    """A predictor as a `Victim` that runs the model once for each distinct input."""

    predictor: Scorable
    labels: list[str]
    template: str
    cache: dict[object, Tensor] = field(default_factory=dict)

    def predict_proba(self, texts: Sequence[Any]) -> Tensor:
        rows = [self._as_row(text) for text in texts]
        keys = self._keys(rows)
        new = {key: row for key, row in zip(keys, rows, strict=True) if key not in self.cache}
        self.cache.update(zip(new, self.predictor.logits(list(new.values())), strict=True))
        return self.predictor.task.probabilities(torch.stack([self.cache[key] for key in keys]))

    def _as_row(self, text: str | tuple[str, str]) -> Example:
        if isinstance(text, str):
            return Example(text, template=self.template)
        first, second = text
        return Example(first, pair=second, template=self.template)

    def _keys(self, rows: Sequence[Example]) -> Sequence[object]:
        white_box = self.predictor.white_box
        if white_box is None:
            return rows
        # An attack edits words beyond the cut too, and the model reads all of those texts alike.
        sequences_by_row = white_box.task.sequences(white_box.respelt(rows))
        return [sequences[0]["id"].tobytes() for sequences in sequences_by_row]


class RecipeResult(NamedTuple):
    scores: dict[str, Any]
    flips: list[Flip]


def run_recipe(
    predictor: Scorable, examples: Sequence[Example], name: str, progress: Progress
) -> RecipeResult:
    """Returns the accuracy under one of `RECIPES`, its number of queries and the flipped rows."""
    victim = _CachedVictim(predictor, list(predictor.task.labels), examples[0].template)
    recipe = RECIPES[name]
    result_types = load_textattack().attack_results
    with corpora(*recipe.corpora):
        attack = build_recipe(recipe.class_name, _wrapped(victim, predictor.task))
    survived = []
    flips = []
    queries = 0
    for done, row in enumerate(examples):
        progress(f"TextAttack {name}", done, len(examples))
        victim.cache.clear()
        with seeded_globally(zlib.crc32(row.text.encode())):
            result = attack.attack(_as_fields(row), victim.labels.index(row.label or ""))
        survived.append(isinstance(result, result_types.FailedAttackResult))
        queries += result.num_queries
        if isinstance(result, result_types.SuccessfulAttackResult):
            attacked = _with_fields(row, result.perturbed_result.attacked_text.tokenizer_input)
            predicted = victim.labels[int(result.perturbed_result.output)]
            flips.append(Flip(name, row, attacked, row.label, predicted))
    progress(f"TextAttack {name}", len(examples), len(examples))
    return RecipeResult({"rows": len(examples), **share(survived), "queries": queries}, flips)


def recipe_examples(flips: Sequence[Flip], picker: ExamplePicker) -> list[dict[str, Any]]:
    """Returns a few of a recipe's flips, with their whole texts."""
    return [
        {
            "text": _joined(flip.row),
            "attacked": _joined(flip.attacked),
            "label": flip.was,
            "predicted": flip.predicted,
        }
        for flip in picker.pick(flips, _EXAMPLES_SHOWN)
    ]


def _joined(row: Example) -> str:
    return row.text if row.pair is None else f"{row.text}\n{row.pair}"


def _with_fields(row: Example, fields: str | tuple[str, ...]) -> Example:
    """Returns the row with the text, or the two texts, that TextAttack gave."""
    if isinstance(fields, str):
        return replace(row, text=fields)
    return replace(row, text=fields[0], pair=fields[1])


def _as_fields(row: Example) -> OrderedDict[str, str]:
    """Returns the row in the form that TextAttack takes."""
    fields = OrderedDict(text=harmless(row.text))
    if row.pair is not None:
        fields["pair"] = harmless(row.pair)
    return fields
