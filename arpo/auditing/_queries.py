"""A classifier from elsewhere as something to score. Each text is asked once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from arpo.errors import InputError
from arpo.evaluation import Predictor
from arpo.inference import TrainedModel
from arpo.tasks import Classification, MultiLabel, Task
from arpo.types import Batch, Example

_MOST_REMEMBERED = 500_000


class Classifier:
    """A subclass writes `logits`, with a column for each of the model's own outputs."""

    labels: Sequence[str] | None = None
    multi_label = False
    thresholds: Sequence[float] | None = None  # one for each output, where the model has them
    has_probabilities = True
    run: TrainedModel | None = None  # the model behind it, if that is one of ours
    sources: Sequence[str] = ()  # the names or folders that it was loaded from
    tokeniser: Any = SimpleNamespace(family="encoder")  # a real one, if its embeddings are in view

    def logits(self, rows: Sequence[Example]) -> Tensor:
        raise NotImplementedError

    def white_box(self, task: Task, merge: Any) -> Predictor | None:
        return None

    def names(self, row: Example) -> Sequence[str] | int:
        """Or if it gives its outputs none, their number. It may need a query to tell."""
        width = self.logits([row]).shape[1]
        return self.labels or width


def task_for(names: Sequence[str], classifier: Classifier) -> Task:
    labels = list(dict.fromkeys(names))
    thresholds = classifier.thresholds if len(labels) == len(names) else None
    if classifier.multi_label:
        return MultiLabel(classifier.tokeniser, labels=labels, thresholds=thresholds)
    task = Classification(classifier.tokeniser, labels=labels)
    if thresholds:
        task.thresholds = list(thresholds)
    return task


@dataclass
class Queried:
    """`names` has the task's label for each of the classifier's outputs."""

    classifier: Classifier
    task: Task
    names: Sequence[str]
    _known: dict[tuple[str, str | None], Tensor] = field(default_factory=dict)

    @property
    def white_box(self) -> Predictor | None:
        return self.classifier.white_box(self.task, self._merged)

    @property
    def has_probabilities(self) -> bool:
        return self.classifier.has_probabilities

    def remembering(self) -> "Queried":
        return self

    def logits(self, examples: Sequence[Example]) -> Tensor:
        if len(self._known) > _MOST_REMEMBERED:
            self._known.clear()
        keys = [(row.text, row.pair) for row in examples]
        if new := {k: row for k, row in zip(keys, examples, strict=True) if k not in self._known}:
            logits = self.classifier.logits(list(new.values()))
            if logits.shape != (len(new), len(self.names)) or not logits.isfinite().all():
                raise InputError(
                    f"For {len(new)} texts the model must give {len(new)} x {len(self.names)} "
                    f"finite scores, but it gave {tuple(logits.shape)}, of which "
                    f"{int((~logits.isfinite()).sum())} are not."
                )
            self._known.update(zip(new, self._merged(logits), strict=True))
        return (
            torch.stack([self._known[key] for key in keys])
            if keys
            else torch.empty(0, len(self.task.labels))
        )

    def predict(self, examples: Sequence[Example]) -> list[Any]:
        return self.task.decode(self.logits(examples))

    def margins(self, examples: Sequence[Example]) -> Tensor:
        if not examples:
            return torch.empty(0)
        nothing = torch.empty(0)
        batch = Batch(nothing, nothing, None, nothing, nothing, self.task.targets(examples))
        return self.task.margins(self.logits(examples), batch)

    def _merged(self, logits: Tensor) -> Tensor:
        """Outputs that share a label add their probabilities."""
        if len(self.names) == len(self.task.labels):
            return logits
        columns = (
            [i for i, name in enumerate(self.names) if name == own] for own in self.task.labels
        )
        return torch.stack([logits[:, own].logsumexp(1) for own in columns], 1)
