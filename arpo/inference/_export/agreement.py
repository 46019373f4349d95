"""Measures how far an export's answers are from those of its run."""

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
        rows: How many sequences were compared.
        logit_gap: The largest change of a logit, relative to the size of its row's logits.
        probability_gap: The largest change of a probability. None in a task with no labels.
        changed_labels: How many rows get another answer. None in a task with no labels.
    """

    rows: int
    logit_gap: float
    probability_gap: float | None = None
    changed_labels: int | None = None

    @property
    def is_finite(self) -> bool:
        return self.logit_gap < torch.inf

    def record(self) -> dict[str, Any] | None:
        """Returns the entry for usage.json, or None if the export's logits are not finite."""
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
    """Runs an export, given as `logits_of`, on the samples, and compares it with the run."""
    expected: list[Tensor] = []
    exported: list[Tensor] = []
    for sample in samples:
        expected += sample.logits.unbind()
        exported += logits_of(sample).unbind()
    return agreement(task, expected, exported)


def agreement(task: Task, expected: list[Tensor], exported: list[Tensor]) -> Agreement:
    """Compares the run's logits with the export's. Each list has a tensor for each sequence."""
    logit_gap = max(map(relative_gap, expected, exported))
    if not task.labels or logit_gap == torch.inf:
        return Agreement(len(expected), logit_gap)
    run_logits = torch.stack(expected)
    export_logits = torch.stack(exported)
    gaps = (task.probabilities(run_logits) - task.probabilities(export_logits)).abs()
    answers = zip(task.decode(run_logits), task.decode(export_logits), strict=True)
    changed = sum(first != second for first, second in answers)
    return Agreement(len(expected), logit_gap, float(gaps.max()), changed)


def relative_gap(expected: Tensor, exported: Tensor) -> float:
    """Returns max |expected - exported| / (1 + max |expected|), or infinity for a NaN."""
    gap = (expected - exported).abs().max() / (1 + expected.abs().max())
    return float(gap) if gap.isfinite() else torch.inf
