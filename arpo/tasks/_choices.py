"""The multiple-choice task."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from arpo.tasks._classification import Decision
from arpo.tasks._task import Model, by_row, tasks
from arpo.tasks._tokeniser import Tokens
from arpo.types import Batch, Example, Head


@tasks.register("multiple_choice")
class MultipleChoice(Decision):
    """A head scores the question beside each choice. The prediction is the best choice's text."""

    layout = "multiple_choice"
    head = Head("sequence", 1)

    def sequences(self, examples: Sequence[Example]) -> list[list[Tokens]]:
        """Returns one sequence for each choice of each row."""
        rows = []
        for example in examples:
            uncut = self.tokeniser.leading(_with_each_choice(example))
            rows.append([self.tokeniser.cut(tokens) for tokens in uncut])
        return rows

    def targets(self, examples: Sequence[Example]) -> Tensor:
        return torch.tensor([int(row.label or -1) for row in examples])

    def options(self, logits: Tensor, batch: Batch) -> Tensor:
        return by_row(logits[:, 0], batch.owner, fill=-torch.inf)

    def predict(self, model: Model, examples: Sequence[Example]) -> list[str]:
        chosen = self._decide(model, examples)
        return [row.choices[index] for row, index in zip(examples, chosen, strict=True)]

    def score(self, prediction: str, example: Example) -> float:
        return float(prediction == example.choices[int(example.label or 0)])

    def guessing_score(self, examples: Sequence[Example]) -> float:
        return sum(1 / len(row.choices) for row in examples) / len(examples)

    def _uncut(self, examples: Sequence[Example]) -> Iterator[Tokens]:
        return (max(self.tokeniser.leading(_with_each_choice(row)), key=len) for row in examples)


def _with_each_choice(row: Example) -> list[Example]:
    """Returns a pair for each choice: the question with any passage, and that choice."""
    text = row.text if row.pair is None else f"{row.text} {row.pair}"
    return [replace(row, text=text, pair=choice) for choice in row.choices]
