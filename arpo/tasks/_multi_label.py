"""Multi-label classification."""

import itertools
import json
import math
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from arpo.tasks._task import Model, Task, tasks
from arpo.tasks._tokeniser import Tokeniser
from arpo.types import Batch, Example, Head


@tasks.register("multi_label")
class MultiLabel(Task):
    """Any number of labels for a text or a pair. A row's `label` is a JSON list of them.

    Args:
        thresholds: The probability above which each label is given. Each is 0.5 by default.
    """

    layout = "multi_label"
    metric = "micro_f1"
    has_margins = True
    untrained_loss = math.log(2)

    def __init__(
        self,
        tokeniser: Tokeniser,
        *,
        labels: Sequence[str],
        thresholds: Sequence[float] | None = None,
    ) -> None:
        super().__init__(tokeniser)
        self.labels = list(labels)
        self.classes = len(labels)
        self.thresholds = list(thresholds or [0.5] * len(labels))
        self.head = Head("sequence", len(labels))

    @classmethod
    def facts(cls, examples: Sequence[Example], labels: Sequence[str]) -> dict[str, Any]:
        return {"labels": list(labels)}

    def targets(self, examples: Sequence[Example]) -> Tensor:
        """Returns a (rows, labels) tensor of 0s and 1s."""
        return self._multi_hot([json.loads(row.label or "[]") for row in examples])

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def losses(self, logits: Tensor, batch: Batch) -> Tensor:
        return torch.nn.functional.binary_cross_entropy_with_logits(
            logits, batch.targets, reduction="none"
        ).mean(-1)

    def margins(self, logits: Tensor, batch: Batch) -> Tensor:
        """Returns the margin of the label that is nearest to being wrong in each row."""
        return self._label_margins(logits, batch.targets).amin(-1)

    def headroom(self, logits: Tensor, batch: Batch) -> Tensor:
        slopes = (logits.sigmoid() - batch.targets).abs()
        return (self._label_margins(logits, batch.targets).clamp_min(0) * slopes).mean(-1)

    def merits(self, margins: Tensor) -> Tensor:
        return (margins > 0).float()

    def classes_of(self, logits: Tensor, batch: Batch) -> Tensor:
        known = batch.targets.any(-1)
        return torch.where(known, self.classes_of_targets(batch.targets), logits.argmax(-1))

    def classes_of_targets(self, targets: Tensor) -> Tensor:
        return targets.argmax(-1)

    def decode(self, logits: Tensor) -> list[list[str]]:
        is_given = self._label_margins(logits, torch.ones_like(logits)) > 0
        return [list(itertools.compress(self.labels, flags)) for flags in is_given.tolist()]

    def predict(self, model: Model, examples: Sequence[Example]) -> list[list[str]]:
        return self.decode(model(self.encode(examples)).logits)

    def score(self, prediction: Sequence[str], example: Example) -> float:
        """Returns the F1 between the row's predicted and true labels."""
        predicted = set(prediction)
        truth = set(json.loads(example.label or "[]"))
        if not predicted and not truth:
            return 1.0
        return 2 * len(predicted & truth) / (len(predicted) + len(truth))

    def metrics(
        self, predictions: Sequence[Sequence[str]], examples: Sequence[Example]
    ) -> dict[str, float]:
        from sklearn.metrics import f1_score

        truth = self.targets(examples).numpy()
        predicted = self._multi_hot(predictions).numpy()
        # The macro average leaves out the labels that are neither true nor predicted in any row.
        present = (truth + predicted).any(0).nonzero()[0] if truth.any() else None
        with warnings.catch_warnings(action="ignore"):
            return {
                "micro_f1": float(f1_score(truth, predicted, average="micro")),
                "macro_f1": float(f1_score(truth, predicted, labels=present, average="macro")),
                "accuracy": float((truth == predicted).all(1).mean()),
            }

    def guessing_score(self, examples: Sequence[Example]) -> float:
        """Returns the micro F1 of always giving the k commonest labels, for the best k."""
        label_counts = self.targets(examples).sum(0).sort(descending=True).values
        hits = label_counts.cumsum(0)  # for each k
        true_total = hits[-1]
        predicted_totals = len(examples) * torch.arange(1, len(hits) + 1)
        return float((2 * hits / (true_total + predicted_totals)).max())

    def _multi_hot(self, label_lists: Sequence[Sequence[str]]) -> Tensor:
        label_sets = map(set, label_lists)
        return torch.tensor(
            [[float(label in given) for label in self.labels] for given in label_sets]
        )

    def _label_margins(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Returns (rows, labels): how far each logit is on its target's side of the threshold."""
        return (logits - logits.new_tensor(self.thresholds).logit()) * (2 * targets - 1)
