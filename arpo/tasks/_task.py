"""What the trainer and the scores ask of a task."""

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
    @property
    def seed(self) -> int: ...

    def __call__(self, batch: Batch) -> ModelOutput: ...

    def generate(self, batch: Batch, **options: Any) -> list[str]: ...


class Task(Component):
    """A subclass sets `head`, and writes `targets`, `losses`, `predict` and `score`.

    Attributes:
        layout: How its files are read: the name of the built-in task whose rows look the same.
        metric: The one of `metrics` that leads a table.
        lowest_score: What `score` gives a prediction that no attack could make worse.
        classes: How many values `classes_of` has.
        labels: Their names, if the task is to tell them apart.
        untrained_loss: That of a model which has learnt nothing. A task that sets it, and has a
            "sequence" head, can start from a closed-form head: its `targets` must be classes, or
            for one output numbers, or for several labels 0s and 1s.
        has_margins: Whether a row is right just where its margin is above 0, as PGD needs.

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
        """Options that come from the training rows. A run saves them as JSON."""
        return {}

    @property
    def takes_closed_form_head(self) -> bool:
        return self.untrained_loss is not None and self.head.kind == "sequence"

    @property
    def longest_sequence(self) -> int:
        return self.tokeniser.max_length

    def sequences(self, examples: Sequence[Example]) -> list[list[Tokens]]:
        """What the model reads for each row."""
        return [[tokens] for tokens in self.tokeniser.kept(examples)]

    def targets(self, examples: Sequence[Example]) -> Tensor:
        """What `losses` needs. It must not fail on a row with no label."""
        raise NotImplementedError

    def encode(self, examples: Sequence[Example]) -> Batch:
        return self.tokeniser.batch(self.sequences(examples), self.targets(examples))

    def losses(self, logits: Tensor, batch: Batch) -> Tensor:
        """(rows,)."""
        raise NotImplementedError

    def margins(self, logits: Tensor, batch: Batch) -> Tensor:
        """(rows,): what an attack pushes down."""
        return -self.losses(logits, batch)

    def headroom(self, logits: Tensor, batch: Batch) -> Tensor:
        """(rows,): the first-order rise in its loss that would make each row wrong.

        An attack in training may use a share of it. A task that cannot tell right from wrong by
        its logits lets the loss rise to `untrained_loss`, or without one lets it double.
        """
        losses = self.losses(logits, batch)
        return losses if self.untrained_loss is None else (self.untrained_loss - losses).relu()

    def merits(self, margins: Tensor) -> Tensor:
        """A score from 0 to 1 for each margin, by which a search steers without decoding."""
        return margins.exp()

    def classes_of(self, logits: Tensor, batch: Batch) -> Tensor:
        """(rows,): the label for the disentanglement terms, or else the model's guess at it."""
        return torch.zeros_like(batch.owner.unique())

    def classes_of_targets(self, targets: Tensor) -> Tensor:
        """(rows,): the same for labelled rows, in a task that has an `untrained_loss`."""
        return targets

    def probabilities(self, logits: Tensor) -> Tensor:
        """(rows, labels), in a task that has `labels`."""
        return logits.softmax(-1)

    def decode(self, logits: Tensor) -> list[Any]:
        """The predictions that (rows, labels) logits stand for, in a task that has `labels`."""
        return [self.labels[index] for index in logits.argmax(-1).tolist()]

    def predict(self, model: Model, examples: Sequence[Example]) -> list[Any]:
        raise NotImplementedError

    def score(self, prediction: Any, example: Example) -> float:
        """How good one prediction is. More is better."""
        raise NotImplementedError

    def metrics(self, predictions: Sequence[Any], examples: Sequence[Example]) -> dict[str, float]:
        return {self.metric: sum(map(self.score, predictions, examples)) / len(examples)}

    def guessing_score(self, examples: Sequence[Example]) -> float | None:
        """The leading metric of the best answer that ignores the text, where that is known."""
        return None

    def reading_faults(self, examples: Sequence[Example]) -> Counter[str]:
        """How many "rows" there are, and how many of them are "cut" or "unreadable".

        The counts of several blocks can be added. The first few unreadable texts are kept in keys
        of their own, so that a sum can still name them: see `unreadable_texts`.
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
        """The beginnings of the first few texts that `reading_faults` found unreadable."""
        keys = [key for key in counts if key.startswith(_UNREADABLE_TEXT)]
        return [key.removeprefix(_UNREADABLE_TEXT) for key in keys[:_TEXTS_NAMED]]

    def notify_of_reading(self, counts: Counter[str]) -> None:
        """Gives a notice for each kind of fault that `reading_faults` counted."""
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
        """Gives notice of the rows that are cut, and of those that the tokenizer cannot read."""
        self.notify_of_reading(self.reading_faults(examples))

    def word_scores(
        self, examples: Sequence[Example], token_scores: Tensor
    ) -> list[dict[str, float]]:
        """For each row, its words with the highest of their tokens' (sequences, tokens) scores."""
        lines, result = iter(token_scores.cpu()), []
        for row, sequences in zip(examples, self.sequences(examples), strict=True):
            words: dict[str, float] = {}
            for tokens, scores in zip(sequences, lines, strict=False):
                for part, text in enumerate((row.text, row.pair or "")):
                    in_part = tokens["part"] == part
                    values = scores[: len(tokens)].numpy()
                    for word in WORD.finditer(text):
                        inside = (
                            in_part
                            & (tokens["start"] < word.end())
                            & (tokens["end"] > word.start())
                        )
                        words[word[0]] = float(values[inside].max(initial=words.get(word[0], 0)))
            result.append(words)
        return result

    def _uncut(self, examples: Sequence[Example]) -> Iterable[Tokens]:
        return self.tokeniser.leading(examples)


def by_row(values: Tensor, owner: Tensor, fill: float) -> Tensor:
    """(sequences, ...) as (rows, most sequences of a row, ...)."""
    parts = list(values.split(owner.bincount().tolist()))
    return torch.nn.utils.rnn.pad_sequence(parts, batch_first=True, padding_value=fill)


tasks: Registry[Task] = Registry("task", "arpo.tasks")
