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
        self.labels, self.classes = list(labels), len(labels)
        self.thresholds = list(thresholds or [0.5] * len(labels))
        self.head = Head("sequence", len(labels))

    @classmethod
    def facts(cls, examples: Sequence[Example], labels: Sequence[str]) -> dict[str, Any]:
        return {"labels": list(labels)}

    def targets(self, examples: Sequence[Example]) -> Tensor:
        """(rows, labels), of 0s and 1s."""
        return self._flags([json.loads(row.label or "[]") for row in examples])

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def losses(self, logits: Tensor, batch: Batch) -> Tensor:
        return torch.nn.functional.binary_cross_entropy_with_logits(
            logits, batch.targets, reduction="none"
        ).mean(-1)

    def margins(self, logits: Tensor, batch: Batch) -> Tensor:
        """That of the label which is nearest to being wrong."""
        return self._leads(logits, batch.targets).amin(-1)

    def headroom(self, logits: Tensor, batch: Batch) -> Tensor:
        slopes = (logits.sigmoid() - batch.targets).abs()
        return (self._leads(logits, batch.targets).clamp_min(0) * slopes).mean(-1)

    def merits(self, margins: Tensor) -> Tensor:
        return (margins > 0).float()

    def classes_of(self, logits: Tensor, batch: Batch) -> Tensor:
        known = batch.targets.any(-1)
        return torch.where(known, self.classes_of_targets(batch.targets), logits.argmax(-1))

    def classes_of_targets(self, targets: Tensor) -> Tensor:
        return targets.argmax(-1)

    def decode(self, logits: Tensor) -> list[list[str]]:
        given = (self._leads(logits, torch.ones_like(logits)) > 0).tolist()
        return [[name for name, on in zip(self.labels, row, strict=True) if on] for row in given]

    def predict(self, model: Model, examples: Sequence[Example]) -> list[list[str]]:
        return self.decode(model(self.encode(examples)).logits)

    def score(self, prediction: Sequence[str], example: Example) -> float:
        """The row's own F1."""
        said, truth = set(prediction), set(json.loads(example.label or "[]"))
        return 2 * len(said & truth) / (len(said) + len(truth)) if said or truth else 1.0

    def metrics(
        self, predictions: Sequence[Sequence[str]], examples: Sequence[Example]
    ) -> dict[str, float]:
        from sklearn.metrics import f1_score

        truth, said = self.targets(examples).numpy(), self._flags(predictions).numpy()
        present = (truth + said).any(0).nonzero()[0] if truth.any() else None
        with warnings.catch_warnings(action="ignore"):
            return {
                "micro_f1": float(f1_score(truth, said, average="micro")),
                "macro_f1": float(f1_score(truth, said, labels=present, average="macro")),
                "accuracy": float((truth == said).all(1).mean()),
            }

    def guessing_score(self, examples: Sequence[Example]) -> float:
        """Always giving the commonest few labels."""
        hits = self.targets(examples).sum(0).sort(descending=True).values.cumsum(0)
        return float((2 * hits / (hits[-1] + len(examples) * torch.arange(1, len(hits) + 1))).max())

    def _flags(self, lists: Sequence[Sequence[str]]) -> Tensor:
        return torch.tensor(
            [[float(name in own) for name in self.labels] for own in map(set, lists)]
        )

    def _leads(self, logits: Tensor, targets: Tensor) -> Tensor:
        return (logits - logits.new_tensor(self.thresholds).logit()) * (2 * targets - 1)
