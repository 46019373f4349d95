"""What the trainer and the scores ask of a task."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from arpo.errors import notify
from arpo.registry import Registry
from arpo.tasks._tokeniser import Tokeniser, Tokens
from arpo.types import WORD, Batch, Example, Head, ModelOutput

_CHUNK_ROWS = 1024


class Model(Protocol):
    def __call__(self, batch: Batch) -> ModelOutput: ...

    def generate(self, batch: Batch, **options: Any) -> list[str]: ...


class Task:
    """A subclass sets `head`, and writes `targets`, `losses`, `predict` and `score`.

    Attributes:
        layout: How its files are read: the name of the built-in task whose rows look the same.
        metric: The one of `metrics` that leads a table.
        lowest_score: What `score` gives a prediction that no attack could make worse.
        classes: How many values `classes_of` has.
        labels: Their names, if the task is to tell them apart.
        untrained_loss: That of a model which has learnt nothing. A task that sets it, and has a
            "sequence" head, can start from a closed-form head: its `targets` must be classes, or
            for one output numbers.
    """

    layout: ClassVar[str]
    metric = "accuracy"
    lowest_score = 0.0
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
    def longest_sequence(self) -> int:
        return self.tokeniser.max_length

    def sequences(self, examples: Sequence[Example]) -> list[list[Tokens]]:
        """What the model reads for each row."""
        return [[self.tokeniser.cut(tokens)] for tokens in self.tokeniser.whole(examples)]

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
        """(rows,): the first-order rise in its loss that would make each row wrong."""
        return torch.full_like(self.losses(logits, batch), torch.inf)

    def merits(self, margins: Tensor) -> Tensor:
        """A score from 0 to 1 for each margin, by which a search steers without decoding."""
        return margins.exp()

    def classes_of(self, logits: Tensor, batch: Batch) -> Tensor:
        """(rows,): the label for the disentanglement terms, or else the model's guess at it."""
        return torch.zeros_like(batch.owner.unique())

    def classes_of_targets(self, targets: Tensor) -> Tensor:
        """(rows,): the same for labelled rows, in a task that has an `untrained_loss`."""
        return targets

    def predict(self, model: Model, examples: Sequence[Example]) -> list[Any]:
        raise NotImplementedError

    def score(self, prediction: Any, example: Example) -> float:
        """How good one prediction is. More is better."""
        raise NotImplementedError

    def metrics(self, predictions: Sequence[Any], examples: Sequence[Example]) -> dict[str, float]:
        return {self.metric: sum(map(self.score, predictions, examples)) / len(examples)}

    def notify_of_cuts(self, examples: Sequence[Example]) -> None:
        limit = self.tokeniser.max_length
        if cut := sum(len(tokens) > limit for tokens in self._uncut(examples)):
            notify(f"{cut} of {len(examples)} rows are cut to {limit} tokens (data.max_length).")

    def word_scores(
        self, examples: Sequence[Example], token_scores: Tensor
    ) -> list[dict[str, float]]:
        """For each row, its words with the highest of their tokens' (sequences, tokens) scores."""
        lines, result = iter(token_scores.cpu()), []
        for row, sequences in zip(examples, self.sequences(examples), strict=True):
            words: dict[str, float] = {}
            for tokens, scores in zip(sequences, lines, strict=False):
                for part, text in enumerate((row.text, row.pair or "")):
                    own, values = tokens["part"] == part, scores[: len(tokens)].numpy()
                    for word in WORD.finditer(text):
                        inside = (
                            own & (tokens["start"] < word.end()) & (tokens["end"] > word.start())
                        )
                        words[word[0]] = float(values[inside].max(initial=words.get(word[0], 0)))
            result.append(words)
        return result

    def _uncut(self, examples: Sequence[Example]) -> Iterator[Tokens]:
        for start in range(0, len(examples), _CHUNK_ROWS):
            yield from self.tokeniser.whole(examples[start : start + _CHUNK_ROWS])


def by_row(values: Tensor, owner: Tensor, fill: float) -> Tensor:
    """(sequences, ...) as (rows, most sequences of a row, ...)."""
    parts = list(values.split(owner.bincount().tolist()))
    return torch.nn.utils.rnn.pad_sequence(parts, batch_first=True, padding_value=fill)


tasks: Registry[Task] = Registry("task", "arpo.tasks")
