"""How far an export's answers are from its run's."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from arpo.inference._export.samples import Sample
from arpo.tasks import Task


@dataclass(frozen=True)
class Agreement:
    """The largest differences over some rows. A gap is infinite where a logit is not finite.

    Attributes:
        logit_gap: Relative to the size of the row's logits.
        probability_gap: None in a task with no labels, as is `changed_labels`.
        changed_labels: How many rows get another answer.
    """

    rows: int
    logit_gap: float
    probability_gap: float | None = None
    changed_labels: int | None = None

    @property
    def is_finite(self) -> bool:
        return self.logit_gap < torch.inf

    def record(self) -> dict[str, Any] | None:
        """For usage.json. It is None where the export gives no numbers."""
        if not self.is_finite:
            return None
        record: dict[str, Any] = {"rows": self.rows, "logit_gap": round(self.logit_gap, 5)}
        if self.probability_gap is not None:
            record["probability_gap"] = round(self.probability_gap, 5)
            record["changed_labels"] = self.changed_labels
        return record


def agreement_with_run(
    task: Task, logits_of: Callable[[Sample], Tensor], samples: Iterable[Sample]
) -> Agreement:
    expected: list[Tensor] = []
    exported: list[Tensor] = []
    for sample in samples:
        expected += sample.logits.unbind()
        exported += logits_of(sample).unbind()
    return agreement(task, expected, exported)


def agreement(task: Task, expected: list[Tensor], exported: list[Tensor]) -> Agreement:
    """From the logits of each sequence."""
    logit_gap = max(map(relative_gap, expected, exported))
    if not task.labels or logit_gap == torch.inf:
        return Agreement(len(expected), logit_gap)
    ours = torch.stack(expected)
    theirs = torch.stack(exported)
    probability_gap = (task.probabilities(ours) - task.probabilities(theirs)).abs().max()
    answers = zip(task.decode(ours), task.decode(theirs), strict=True)
    changed = sum(first != second for first, second in answers)
    return Agreement(len(expected), logit_gap, float(probability_gap), changed)


def relative_gap(expected: Tensor, exported: Tensor) -> float:
    gap = (expected - exported).abs().max() / (1 + expected.abs().max())
    return float(gap) if gap.isfinite() else torch.inf
