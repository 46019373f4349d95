from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from arpo.models._prompted import PromptedModel
from arpo.tasks import Task
from arpo.types import Batch, Example, ModelOutput

T = TypeVar("T")


@dataclass(frozen=True)
class Predictor:
    """A model with one of its tasks, run on any number of examples."""

    model: PromptedModel
    task: Task
    head: int = 0

    def __call__(self, batch: Batch, embeddings: Tensor | None = None) -> ModelOutput:
        return self.model(batch, embeddings, self.head)

    def generate(self, batch: Batch, **options: Any) -> list[str]:
        return self.model.generate(batch, self.head, **options)

    def batches(self, examples: Sequence[Example]) -> Iterator[list[int]]:
        """Indices, in batches of like length."""
        lengths = [len(row.text) + len(row.pair or "") for row in examples]
        order = sorted(range(len(examples)), key=lengths.__getitem__)
        size = 16 if self.task.head.kind in ("span", "tokens") else 48
        for start in range(0, len(order), size):
            yield order[start : start + size]

    def predict(self, examples: Sequence[Example]) -> list[Any]:
        return self._each(examples, lambda rows: self.task.predict(self, rows))

    def logits(self, examples: Sequence[Example]) -> Tensor:
        """(rows, labels), for classification."""
        rows = self._each(examples, lambda rows: self(self.task.encode(rows)).logits.cpu())
        return torch.stack(rows) if rows else torch.empty(0, self.task.classes)

    def margins(self, examples: Sequence[Example]) -> Tensor:
        def of(rows: Sequence[Example]) -> list[float]:
            batch = self.task.encode(rows)
            return self.task.margins(self(batch).logits, batch).tolist()

        return torch.tensor(self._each(examples, of))

    def features(self, examples: Sequence[Example]) -> dict[str, Tensor]:
        """Those of "invariant", "specific" and "head" that the model has."""
        names = ("invariant", "specific", "head") if self.model.is_split else ("head",)

        def of(rows: Sequence[Example]) -> Iterable[tuple[Tensor, ...]]:
            out = self(self.task.encode(rows))
            return zip(*(getattr(out, f"z_{name}").cpu() for name in names), strict=True)

        columns = zip(*self._each(examples, of), strict=True)
        return dict(zip(names, map(torch.stack, columns), strict=True))

    @torch.no_grad()
    def _each(
        self, examples: Sequence[Example], of: Callable[[Sequence[Example]], Iterable[T]]
    ) -> list[T]:
        results: dict[int, T] = {}
        for rows in self.batches(examples):
            results.update(zip(rows, of([examples[i] for i in rows]), strict=True))
        return [results[i] for i in range(len(examples))]
