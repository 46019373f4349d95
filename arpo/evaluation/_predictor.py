import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

from arpo.models import PromptedModel, States, sequence_keys
from arpo.spelling import Respeller
from arpo.tasks import Classification, Task
from arpo.types import Batch, Example, ModelOutput

T = TypeVar("T")
_BATCH_ROWS = 48
_BATCH_CHARACTERS = 12_000  # a batch of long rows would outgrow the processor's caches


class Scorable(Protocol):
    """What scoring asks of a model, which need be no more than a function of texts."""

    @property
    def task(self) -> Task: ...

    @property
    def white_box(self) -> "Predictor | None":
        """The same model with its embeddings and features in view, if they can be."""

    def remembering(self) -> "Scorable": ...

    def predict(self, examples: Sequence[Example]) -> list[Any]: ...

    def logits(self, examples: Sequence[Example]) -> Tensor: ...

    def margins(self, examples: Sequence[Example]) -> Tensor: ...


@dataclass(frozen=True)
class Predictor:
    """A model with one of its tasks, run on any number of examples.

    Attributes:
        respeller: Stands before the model for every method that takes examples.
        states: What the backbone gave for each sequence so far. See `remembering`.
        groups: For another task's labels, the model's classes that count as each. Their
            probabilities are summed, so that answers, margins and confidences agree.
        offsets: Added to a classifier's logits. See `at_shares`.
    """

    model: PromptedModel
    task: Task
    head: int = 0
    respeller: Respeller | None = None
    states: States | None = None
    groups: tuple[tuple[int, ...], ...] = ()
    offsets: tuple[float, ...] = ()

    @classmethod
    def of(cls, model: PromptedModel, task: str) -> "Predictor":
        """For the model's task of that name, behind its respeller if it has one."""
        return cls(
            model, model.tasks[task], list(model.tasks).index(task), model.respellers.get(task)
        )

    @property
    def white_box(self) -> "Predictor":
        return self

    @property
    def seed(self) -> int:
        """The run's, which sampled answers follow."""
        return self.model._arguments["seed"]

    def __call__(self, batch: Batch, embeddings: Tensor | None = None) -> ModelOutput:
        if self.states is None or embeddings is not None:
            out = self.model(batch, embeddings, self.head)
        else:
            out = self.model.read_out(self._recalled(batch, self.states), self.head)
        return self._on_its_labels(out)

    def from_lower_states(self, batch: Batch, states: Tensor) -> ModelOutput:
        """As a call, from `model.lower_states(batch)` or from a perturbation of them."""
        out = self.model.run_upper_half(batch, states, self.head)
        return self._on_its_labels(self.model.read_out(out, self.head))

    def _on_its_labels(self, out: ModelOutput) -> ModelOutput:
        logits = self.offset(out.logits)
        if self.groups:
            merged = [logits[:, list(group)].logsumexp(-1) for group in self.groups]
            logits = torch.stack(merged, -1)
        return out._replace(logits=logits)

    def at_shares(self, shares: Sequence[float]) -> "Predictor":
        """One whose logits include these label shares, in place of the task's."""
        assert isinstance(self.task, Classification)
        assert self.task.shares is not None
        pairs = zip(shares, self.task.shares, strict=True)
        offsets = tuple(math.log(new / old) for new, old in pairs)
        return replace(self, offsets=offsets if any(offsets) else ())

    def offset(self, logits: Tensor) -> Tensor:
        return logits + logits.new_tensor(self.offsets) if self.offsets else logits

    def remembering(self, states: States | None = None) -> "Predictor":
        """One that runs the backbone once for each distinct sequence, where it has a readout.

        Only that readout may change while it is in use.
        """
        if self.model.readout(self.head) is None or (states is None and self.states is not None):
            return self
        return replace(self, states={} if states is None else states)

    def respelt(self, examples: Sequence[Example]) -> Sequence[Example]:
        return self.respeller(examples) if self.respeller else examples

    def generate(self, batch: Batch, **options: Any) -> list[str]:
        return self.model.generate(batch, self.head, **options)

    def batches(self, examples: Sequence[Example]) -> Iterator[list[int]]:
        """Indices, in batches of like length."""
        lengths = [len(row.text) + len(row.pair or "") for row in examples]
        order = sorted(range(len(examples)), key=lengths.__getitem__)
        size = 16 if self.task.head.kind in ("span", "tokens") else _BATCH_ROWS
        room = _BATCH_CHARACTERS if self.model.device.type == "cpu" else math.inf
        batch: list[int] = []
        for index in order:
            if batch and (len(batch) == size or (len(batch) + 1) * lengths[index] > room):
                yield batch
                batch = []
            batch.append(index)
        if batch:
            yield batch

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
        readout = self.model.readout(self.head)
        split = self.model.is_split or (readout is not None and readout.is_split)
        names = ("invariant", "specific", "head") if split else ("head",)

        def of(rows: Sequence[Example]) -> Iterable[tuple[Tensor, ...]]:
            out = self(self.task.encode(rows))
            return zip(*(getattr(out, f"z_{name}").cpu() for name in names), strict=True)

        columns = zip(*self._each(examples, of), strict=True)
        return dict(zip(names, map(torch.stack, columns), strict=True))

    @torch.no_grad()
    def _recalled(self, batch: Batch, states: States) -> ModelOutput:
        keys = sequence_keys(batch)
        if new := {key: index for index, key in enumerate(keys) if key not in states}:
            chosen = torch.tensor(list(new.values()), device=batch.owner.device)
            part = Batch._make(own[chosen] if isinstance(own, Tensor) else None for own in batch)
            part = part._replace(owner=torch.arange(len(new)).to(chosen))
            out = self.model.run_backbone(part, None, self.head)[1:]
            for at, key in enumerate(new):
                states[key] = [None if field is None else field[at] for field in out]
        columns: Any = zip(*(states[key] for key in keys), strict=True)
        read, *parts = (None if own[0] is None else torch.stack(own) for own in columns)
        assert read is not None
        return ModelOutput(read, read, *parts)

    @torch.no_grad()
    def _each(
        self, examples: Sequence[Example], of: Callable[[Sequence[Example]], Iterable[T]]
    ) -> list[T]:
        results, examples = dict[int, T](), self.respelt(examples)
        for rows in self.batches(examples):
            results.update(zip(rows, of([examples[i] for i in rows]), strict=True))
        return [results[i] for i in range(len(examples))]
