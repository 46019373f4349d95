"""The base class of tasks, with everything that training and scoring ask of one."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from arpo._component import Component
from arpo.errors import DataWarning, notify
from arpo.registry import Registry
from arpo.tasks._tokeniser import Tokeniser, Tokens
from arpo.types import WORD, Batch, Example, Head, ModelOutput

_ROWS_TOKENISED_AT_ONCE = 4096
_UNREADABLE_TEXT = "unreadable: "
_TEXTS_NAMED = 3
_CHARACTERS_NAMED = 40


class Model(Protocol):
    """What a task needs of a model in order to predict."""

    @property
    def seed(self) -> int: ...

    def __call__(self, batch: Batch) -> ModelOutput: ...

    def generate(self, batch: Batch, **options: Any) -> list[str]: ...


class Task(Component):
    """Turns examples into batches, and a model's logits into losses, predictions and scores.

    A subclass sets `head`, and writes `targets`, `losses`, `predict` and `score`.

    Attributes:
        layout: How its files are read: the name of the built-in task whose rows look the same.
        metric: The key of `metrics` that is the main score.
        lowest_score: What `score` gives a prediction that no attack could make worse.
        classes: How many values `classes_of` has.
        labels: The names of those classes, if the task is to tell them apart.
        untrained_loss: The loss of a model that has learnt nothing. A task that sets it, and has a
            "sequence" head, can start from a closed-form head. Its `targets` must then be class
            indices, numbers for one output, or 0s and 1s for several labels.
        has_margins: Whether a row is right exactly when its margin is above 0, as PGD needs.

    Example:
        >>> class Strict(tasks.get("classification")):
        ...     def score(self, prediction, example):
        ...         return 1.0 if prediction == example.label else -1.0
        >>> Strict.layout
        'classification'
    """

    _inputs = ("tokeniser",)
    layout: ClassVar[str]
    metric = "accuracy"
    lowest_score = 0.0
    has_margins = False
    classes = 1
    labels: Sequence[str] = ()
    untrained_loss: float | None = None
    head: Head

    def __init__(self, tokeniser: Tokeniser) -> None:
        self.tokeniser = tokeniser

    @classmethod
    def facts(cls, examples: Sequence[Example], labels: Sequence[str]) -> dict[str, Any]:
        """Returns the constructor's arguments that come from the training rows, in JSON's types."""
        return {}

    @property
    def takes_closed_form_head(self) -> bool:
        """Whether the head can be fitted in closed form. See `untrained_loss`."""
        return self.untrained_loss is not None and self.head.kind == "sequence"

    @property
    def longest_sequence(self) -> int:
        """The most tokens that a sequence can have, with any answer."""
        return self.tokeniser.max_length

    def sequences(self, examples: Sequence[Example]) -> list[list[Tokens]]:
        """Returns the token sequences that the model reads for each row."""
        return [[tokens] for tokens in self.tokeniser.kept(examples)]

    def targets(self, examples: Sequence[Example]) -> Tensor:
        """Returns the tensor that `losses` finds in `batch.targets`. Rows may have no label."""
        raise NotImplementedError

    def encode(self, examples: Sequence[Example]) -> Batch:
        """Returns the rows as a padded batch on the model's device."""
        return self.tokeniser.batch(self.sequences(examples), self.targets(examples))

    def losses(self, logits: Tensor, batch: Batch) -> Tensor:
        """Returns the loss of each row, with shape (rows,)."""
        raise NotImplementedError

    def margins(self, logits: Tensor, batch: Batch) -> Tensor:
        """Returns the value that an attack pushes down in each row, with shape (rows,)."""
        return -self.losses(logits, batch)

    def headroom(self, logits: Tensor, batch: Batch) -> Tensor:
        """Returns the first-order rise in loss that would make each row wrong, with shape (rows,).

        An attack in training may use a share of it. A task that cannot tell right from wrong by
        its logits lets the loss rise to `untrained_loss`, or without one lets it double.
        """
        losses = self.losses(logits, batch)
        return losses if self.untrained_loss is None else (self.untrained_loss - losses).relu()

    def merits(self, margins: Tensor) -> Tensor:
        """Returns a score from 0 to 1 for each margin, by which a search needs no decoding."""
        return margins.exp()

    def classes_of(self, logits: Tensor, batch: Batch) -> Tensor:
        """Returns each row's class for the disentanglement terms, with shape (rows,).

        A row with no label gets the class that the model predicts.
        """
        return torch.zeros_like(batch.owner.unique())

    def classes_of_targets(self, targets: Tensor) -> Tensor:
        """Returns `classes_of` for labelled rows, in a task that has an `untrained_loss`."""
        return targets

    def probabilities(self, logits: Tensor) -> Tensor:
        """Returns (rows, labels) probabilities, in a task that has `labels`."""
        return logits.softmax(-1)

    def decode(self, logits: Tensor) -> list[Any]:
        """Returns the predictions for (rows, labels) logits, in a task that has `labels`."""
        return [self.labels[index] for index in logits.argmax(-1).tolist()]

    def predict(self, model: Model, examples: Sequence[Example]) -> list[Any]:
        """Runs the model, and returns a prediction for each row in the form that `score` takes."""
        raise NotImplementedError

    def score(self, prediction: Any, example: Example) -> float:
        """Returns how good one prediction is. Higher is better."""
        raise NotImplementedError

    def metrics(self, predictions: Sequence[Any], examples: Sequence[Example]) -> dict[str, float]:
        """Returns the task's metrics by name. By default `metric` is the mean of `score`."""
        return {self.metric: sum(map(self.score, predictions, examples)) / len(examples)}

    def guessing_score(self, examples: Sequence[Example]) -> float | None:
        """Returns the main score of the best answer that ignores the text, if that is known."""
        return None

    def reading_faults(self, examples: Sequence[Example]) -> Counter[str]:
        """Returns how many "rows" there are, and how many of them are "cut" or "unreadable".

        The counts of several blocks can be added. The first few unreadable texts are kept as
        further keys, so that a sum can still name them: see `unreadable_texts`.
        """
        counts = Counter(rows=len(examples), cut=0, unreadable=0)
        for start in range(0, len(examples), _ROWS_TOKENISED_AT_ONCE):
            rows = examples[start : start + _ROWS_TOKENISED_AT_ONCE]
            if self.head.kind != "span":  # a passage is read in windows, which leave nothing out
                limit = self.tokeniser.max_length
                counts["cut"] += sum(len(tokens) > limit for tokens in self._uncut(rows))
            for row in self.tokeniser.unreadable(rows):
                counts["unreadable"] += 1
                if counts["unreadable"] <= _TEXTS_NAMED:
                    counts[_UNREADABLE_TEXT + row.text[:_CHARACTERS_NAMED]] += 1
        return counts

    @staticmethod
    def unreadable_texts(counts: Mapping[str, int]) -> list[str]:
        """Returns the beginnings of the first few texts that `reading_faults` found unreadable."""
        keys = [key for key in counts if key.startswith(_UNREADABLE_TEXT)]
        return [key.removeprefix(_UNREADABLE_TEXT) for key in keys[:_TEXTS_NAMED]]

    def notify_of_reading(self, counts: Counter[str]) -> None:
        """Warns of each kind of fault that `reading_faults` counted."""
        if counts["cut"]:
            kept = " Each keeps its start and its end." if self.tokeniser.both_ends else ""
            notify(
                f"{counts['cut']} of {counts['rows']} rows are cut to "
                f"{self.tokeniser.max_length} tokens (data.max_length).{kept}",
                DataWarning,
            )
        if counts["unreadable"]:
            texts = ", ".join(map(repr, self.unreadable_texts(counts)))
            such_as = f", such as {texts}" if texts else ""
            notify(
                f"{counts['unreadable']} of {counts['rows']} rows are unreadable{such_as}. The "
                "model's tokenizer knows little or nothing of them, so their answers are guesses. "
                "Another language needs a multilingual model (model.name).",
                DataWarning,
            )

    def notify_of_cuts(self, examples: Sequence[Example]) -> None:
        """Warns of the rows that are cut, and of those that the tokenizer cannot read."""
        self.notify_of_reading(self.reading_faults(examples))

    def word_scores(
        self, examples: Sequence[Example], token_scores: Tensor
    ) -> list[dict[str, float]]:
        """Returns a dict for each row, which gives each word the highest score of its tokens.

        `token_scores` has the shape (sequences, tokens).
        """
        scores_by_sequence = iter(token_scores.cpu())
        result = []
        for row, sequences in zip(examples, self.sequences(examples), strict=True):
            words: dict[str, float] = {}
            for tokens, scores in zip(sequences, scores_by_sequence, strict=False):
                _raise_word_scores(words, row, tokens, scores)
            result.append(words)
        return result

    def _uncut(self, examples: Sequence[Example]) -> Iterable[Tokens]:
        """Returns each row's longest sequence before it is cut to `max_length`."""
        return self.tokeniser.leading(examples)


def by_row(values: Tensor, owner: Tensor, fill: float) -> Tensor:
    """Groups (sequences, ...) as (rows, most sequences of a row, ...), padded with `fill`."""
    parts = list(values.split(owner.bincount().tolist()))
    return torch.nn.utils.rnn.pad_sequence(parts, batch_first=True, padding_value=fill)


def _raise_word_scores(
    words: dict[str, float], row: Example, tokens: Tokens, scores: Tensor
) -> None:
    """Raises each word's entry in `words` to the highest score of its tokens in one sequence."""
    values = scores[: len(tokens)].numpy()
    for part, text in enumerate((row.text, row.pair or "")):
        in_part = tokens["part"] == part
        for match in WORD.finditer(text):
            word = match[0]
            in_word = in_part & (tokens["start"] < match.end()) & (tokens["end"] > match.start())
            words[word] = float(values[in_word].max(initial=words.get(word, 0)))


tasks: Registry[Task] = Registry("task", "arpo.tasks")
