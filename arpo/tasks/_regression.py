"""The regression task."""

import statistics
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from arpo.tasks._metrics import pearson, spearman
from arpo.tasks._task import Model, Task, tasks
from arpo.tasks._tokeniser import Tokeniser
from arpo.types import Batch, Example, Head

_TERCILE = 0.43  # of a standard normal


@tasks.register("regression")
class Regression(Task):
    """A number for a text or a pair. The head learns it in standard deviations from the mean."""

    layout = "regression"
    metric = "pearson"
    lowest_score = -float("inf")
    classes = 3  # the terciles of the target
    untrained_loss = 1.0
    head = Head("sequence", 1)

    def __init__(self, tokeniser: Tokeniser, *, mean: float, deviation: float) -> None:
        super().__init__(tokeniser)
        self.mean = mean
        self.deviation = deviation

    @classmethod
    def facts(cls, examples: Sequence[Example], labels: Sequence[str]) -> dict[str, Any]:
        values = list(map(_number, examples))
        mean = statistics.fmean(values)
        deviation = statistics.pstdev(values)
        return {"mean": mean, "deviation": 1.0 if deviation == 0 else deviation}

    def targets(self, examples: Sequence[Example]) -> Tensor:
        return torch.tensor([(_number(row) - self.mean) / self.deviation for row in examples])

    def losses(self, logits: Tensor, batch: Batch) -> Tensor:
        return (logits[:, 0] - batch.targets).square()

    def headroom(self, logits: Tensor, batch: Batch) -> Tensor:
        """Returns the rise in loss after which the mean would be the better answer."""
        errors = (logits[:, 0] - batch.targets).abs()
        return (batch.targets.abs() - errors).clamp_min(0) * 2 * errors

    def classes_of(self, logits: Tensor, batch: Batch) -> Tensor:
        values = torch.where(batch.targets.isnan(), logits[:, 0], batch.targets)
        return self.classes_of_targets(values)

    def classes_of_targets(self, targets: Tensor) -> Tensor:
        return (targets > -_TERCILE).long() + (targets > _TERCILE)

    def predict(self, model: Model, examples: Sequence[Example]) -> list[float]:
        standard = model(self.encode(examples)).logits[:, 0].tolist()
        return [self.mean + self.deviation * value for value in standard]

    def score(self, prediction: float, example: Example) -> float:
        return -abs(prediction - _number(example))

    def metrics(
        self, predictions: Sequence[float], examples: Sequence[Example]
    ) -> dict[str, float]:
        truth = list(map(_number, examples))
        return {"pearson": pearson(truth, predictions), "spearman": spearman(truth, predictions)}


def _number(row: Example) -> float:
    return float(row.label or "nan")
