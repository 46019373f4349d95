"""Turns any classifier into something that `Scoring` can score, with one query for each text."""

from collections.abc import Callable, Sequence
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

_MAX_CACHED_ROWS = 500_000
# Maps a classifier's (rows, outputs) logits to those of the task's labels.
MergeLogits = Callable[[Tensor], Tensor]


class Classifier:
    """The common form of the models that can be audited. A subclass writes `logits`.

    Attributes:
        labels: The names of the model's outputs. It is empty if they have none.
        multi_label: Whether a row can have several labels.
        thresholds: One for each output, if the model has them.
        has_probabilities: False where the scores only rank the labels, as those of an SVM do.
        run: The arpo model behind it, if there is one.
        sources: The names or folders that it was loaded from.
        tokeniser: A `Tokeniser` for a white-box model. For any other, a placeholder for the task.
    """

    labels: Sequence[str] = ()
    multi_label = False
    thresholds: Sequence[float] | None = None
    has_probabilities = True
    run: TrainedModel | None = None
    sources: Sequence[str] = ()
    tokeniser: Any = SimpleNamespace(family="encoder")

    def logits(self, rows: Sequence[Example]) -> Tensor:
        """Returns (rows, outputs) logits."""
        raise NotImplementedError

    def white_box(self, task: Task, merge: MergeLogits) -> Predictor | None:
        """Returns a predictor that takes embeddings and gives features, if the model can."""
        return None

    def output_names(self, row: Example) -> Sequence[str] | int:
        """Returns the names of the outputs, or their number if they have no names.

        It queries the model on `row`, because only its answer shows what a function returns.
        """
        width = self.logits([row]).shape[1]
        if self.labels:
            return self.labels
        return width


def task_for(names: Sequence[str], classifier: Classifier) -> Task:
    """Returns the task to score a classifier on. `names` has the label of each of its outputs."""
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
    """A `Classifier` as a `Scorable`. It caches the logits of each text.

    Attributes:
        names: The task's label for each of the classifier's outputs.
    """

    classifier: Classifier
    task: Task
    names: Sequence[str]
    _cache: dict[tuple[str, str | None], Tensor] = field(default_factory=dict)

    @property
    def white_box(self) -> Predictor | None:
        return self.classifier.white_box(self.task, self._merged)

    def remembering(self) -> "Queried":
        return self

    def logits(self, examples: Sequence[Example]) -> Tensor:
        if not examples:
            return torch.empty(0, len(self.task.labels))
        if len(self._cache) > _MAX_CACHED_ROWS:
            self._cache.clear()
        keys = [(row.text, row.pair) for row in examples]
        new = {key: row for key, row in zip(keys, examples, strict=True) if key not in self._cache}
        if new:
            self._cache.update(zip(new, self._query(list(new.values())), strict=True))
        return torch.stack([self._cache[key] for key in keys])

    def predict(self, examples: Sequence[Example]) -> list[Any]:
        return self.task.decode(self.logits(examples))

    def margins(self, examples: Sequence[Example]) -> Tensor:
        if not examples:
            return torch.empty(0)
        unused = torch.empty(0)  # a classifier's margins need only the targets
        batch = Batch(
            input_ids=unused,
            attention_mask=unused,
            token_type_ids=None,
            editable=unused,
            owner=unused,
            targets=self.task.targets(examples),
        )
        return self.task.margins(self.logits(examples), batch)

    def _query(self, rows: Sequence[Example]) -> Tensor:
        logits = self.classifier.logits(rows)
        if logits.shape != (len(rows), len(self.names)) or not logits.isfinite().all():
            raise InputError(
                f"For {len(rows)} texts the model must give {len(rows)} x {len(self.names)} "
                f"finite scores, but it gave {tuple(logits.shape)}, of which "
                f"{int((~logits.isfinite()).sum())} are not."
            )
        return self._merged(logits)

    def _merged(self, logits: Tensor) -> Tensor:
        """Returns one logit for each label. Outputs that share a label add their probabilities."""
        if len(self.names) == len(self.task.labels):
            return logits
        merged = []
        for label in self.task.labels:
            columns = [column for column, name in enumerate(self.names) if name == label]
            merged.append(logits[:, columns].logsumexp(1))
        return torch.stack(merged, 1)
