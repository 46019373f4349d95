"""`Predictor`, which runs a model on rows in batches, and the interface that scoring needs."""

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
_BATCH_ROWS_WITH_TOKEN_LOGITS = 16
_BATCH_CHARACTERS = 12_000  # a batch of long rows would outgrow the processor's caches


class Scorable(Protocol):
    """What scoring asks of a model, which need be no more than a function of texts."""

    @property
    def task(self) -> Task: ...

    @property
    def white_box(self) -> "Predictor | None":
        """The same model with access to its embeddings and features, or None if there is none."""

    def remembering(self) -> "Scorable": ...

    def predict(self, examples: Sequence[Example]) -> list[Any]: ...

    def logits(self, examples: Sequence[Example]) -> Tensor: ...

    def margins(self, examples: Sequence[Example]) -> Tensor: ...


@dataclass(frozen=True)
class Predictor:
    """A model with one of its tasks, run on any number of examples.

    Attributes:
        head: The task's position among those of the model.
        respeller: Respells the rows in every method that takes examples.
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
        """Returns the predictor for the model's task of that name, with its respeller if any."""
        head = list(model.tasks).index(task)
        return cls(model, model.tasks[task], head=head, respeller=model.respellers.get(task))

    @property
    def white_box(self) -> "Predictor":
        return self

    @property
    def seed(self) -> int:
        """The run's seed. A task that samples its answers uses it."""
        return self.model.seed

    def __call__(self, batch: Batch, embeddings: Tensor | None = None) -> ModelOutput:
        if self.states is None or embeddings is not None:
            out = self.model(batch, embeddings, self.head)
        else:
            out = self.model.read_out(self._recalled(batch, self.states), self.head)
        return self._with_adjusted_logits(out)

    def from_lower_states(self, batch: Batch, states: Tensor) -> ModelOutput:
        """Runs the model from `model.lower_states(batch)`, or from a perturbation of those."""
        out = self.model.run_upper_half(batch, states, self.head)
        return self._with_adjusted_logits(self.model.read_out(out, self.head))

    def _with_adjusted_logits(self, out: ModelOutput) -> ModelOutput:
        """Applies `offsets`, and then merges `groups`."""
        logits = self.offset(out.logits)
        if self.groups:
            merged = [logits[:, list(group)].logsumexp(-1) for group in self.groups]
            logits = torch.stack(merged, -1)
        return out._replace(logits=logits)

    def at_shares(self, shares: Sequence[float]) -> "Predictor":
        """Returns a predictor whose logits assume these label shares in place of the task's."""
        assert isinstance(self.task, Classification)
        assert self.task.shares is not None
        pairs = zip(shares, self.task.shares, strict=True)
        offsets = tuple(math.log(new / old) for new, old in pairs)
        return replace(self, offsets=offsets if any(offsets) else ())

    def offset(self, logits: Tensor) -> Tensor:
        """Returns the logits with `offsets` added."""
        return logits + logits.new_tensor(self.offsets) if self.offsets else logits

    def remembering(self, states: States | None = None) -> "Predictor":
        """Returns a predictor that caches the backbone's output for each distinct sequence.

        Only the model's readout may change while it is in use. With no readout, nothing is cached.

        Args:
            states: The cache. The default is the one that this predictor has, or else a new one.
        """
        if self.model.readout(self.head) is None:
            return self
        if states is not None:
            return replace(self, states=states)
        return self if self.states is not None else replace(self, states={})

    def respelt(self, examples: Sequence[Example]) -> Sequence[Example]:
        """Returns the rows as the model reads them, after any respelling."""
        return self.respeller(examples) if self.respeller else examples

    def generate(self, batch: Batch, **options: Any) -> list[str]:
        return self.model.generate(batch, self.head, **options)

    def batches(self, examples: Sequence[Example]) -> Iterator[list[int]]:
        """Yields the indices of the examples, in batches of similar length."""
        lengths = [len(row.text) + len(row.pair or "") for row in examples]
        order = sorted(range(len(examples)), key=lengths.__getitem__)
        has_token_logits = self.task.head.kind in ("span", "tokens")
        max_rows = _BATCH_ROWS_WITH_TOKEN_LOGITS if has_token_logits else _BATCH_ROWS
        max_characters = _BATCH_CHARACTERS if self.model.device.type == "cpu" else math.inf
        batch: list[int] = []
        for index in order:
            padded_characters = (len(batch) + 1) * lengths[index]
            if batch and (len(batch) == max_rows or padded_characters > max_characters):
                yield batch
                batch = []
            batch.append(index)
        if batch:
            yield batch

    def predict(self, examples: Sequence[Example]) -> list[Any]:
        """Returns the task's answer for each row."""
        return self._map_batches(examples, lambda rows: self.task.predict(self, rows))

    def logits(self, examples: Sequence[Example]) -> Tensor:
        """Returns a classifier's (rows, labels) logits, on the CPU."""
        logits = self._map_batches(examples, lambda rows: self(self.task.encode(rows)).logits.cpu())
        return torch.stack(logits) if logits else torch.empty(0, self.task.classes)

    def logits_and_features(self, examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
        """Returns a classifier's logits and its "head" features, from one pass over some rows."""

        def both(rows: Sequence[Example]) -> Iterable[tuple[Tensor, Tensor]]:
            out = self(self.task.encode(rows))
            assert out.z_head is not None
            return zip(out.logits.cpu(), out.z_head.cpu(), strict=True)

        logits, features = zip(*self._map_batches(examples, both), strict=True)
        return torch.stack(logits), torch.stack(features)

    def margins(self, examples: Sequence[Example]) -> Tensor:
        """Returns the task's (rows,) margins. Attacks try to lower them."""

        def batch_margins(rows: Sequence[Example]) -> list[float]:
            batch = self.task.encode(rows)
            return self.task.margins(self(batch).logits, batch).tolist()

        return torch.tensor(self._map_batches(examples, batch_margins))

    def features(self, examples: Sequence[Example]) -> dict[str, Tensor]:
        """Returns the (rows, width) "head" features, and any "invariant" and "specific" ones."""
        readout = self.model.readout(self.head)
        is_split = self.model.is_split or (readout is not None and readout.is_split)
        names = ("invariant", "specific", "head") if is_split else ("head",)

        def batch_features(rows: Sequence[Example]) -> Iterable[tuple[Tensor, ...]]:
            out = self(self.task.encode(rows))
            features = [getattr(out, f"z_{name}").cpu() for name in names]
            return zip(*features, strict=True)

        by_name = zip(*self._map_batches(examples, batch_features), strict=True)
        return dict(zip(names, map(torch.stack, by_name), strict=True))

    @torch.no_grad()
    def _recalled(self, batch: Batch, states: States) -> ModelOutput:
        """Returns the backbone's output from `states`, after adding the sequences that it lacks."""
        keys = sequence_keys(batch)
        missing = {key: index for index, key in enumerate(keys) if key not in states}
        if missing:
            out = self.model.run_backbone(_select(batch, list(missing.values())), None, self.head)
            features = (out.z_head, out.z_invariant, out.z_specific)
            for index, key in enumerate(missing):
                states[key] = [None if z is None else z[index] for z in features]
        by_field = zip(*(states[key] for key in keys), strict=True)
        z_head, z_invariant, z_specific = map(_stack_if_present, by_field)
        assert z_head is not None
        # The readout makes the logits. Until then, the features stand in for them.
        return ModelOutput(z_head, z_head, z_invariant, z_specific)

    @torch.no_grad()
    def _map_batches(
        self, examples: Sequence[Example], function: Callable[[Sequence[Example]], Iterable[T]]
    ) -> list[T]:
        """Calls `function` on batches of respelt rows, and returns the results in their order."""
        examples = self.respelt(examples)
        results: dict[int, T] = {}
        for indices in self.batches(examples):
            batch_results = function([examples[index] for index in indices])
            results.update(zip(indices, batch_results, strict=True))
        return [results[index] for index in range(len(examples))]


def _select(batch: Batch, sequences: list[int]) -> Batch:
    """Returns a batch of these sequences, in which each is a row."""
    chosen = torch.tensor(sequences, device=batch.owner.device)
    selected = Batch._make(field[chosen] if isinstance(field, Tensor) else None for field in batch)
    return selected._replace(owner=torch.arange(len(sequences)).to(chosen))


def _stack_if_present(values: Sequence[Any]) -> Tensor | None:
    return None if values[0] is None else torch.stack(tuple(values))
