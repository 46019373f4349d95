"""Measures how far an export's answers are from those of its run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from arpo.inference._export.samples import Outputs, Sample
from arpo.inference._export.subject import Subject
from arpo.tasks import Task
from arpo.trust import MOST_NOVELTY, Novelty

MAX_NOVELTY_GAP = 0.05  # a precision that moves the novelty further is unfit for `decide`


@dataclass(frozen=True)
class Agreement:
    """The largest differences over some rows. A gap is infinite where a logit is not finite.

    Attributes:
        rows: How many sequences were compared.
        logit_gap: The largest change of a logit, relative to the size of its row's logits.
        probability_gap: The largest change of a probability. None in a task with no labels.
        changed_labels: How many rows get another answer. None in a task with no labels.
        feature_gap: As `logit_gap`, for the features. None if the export gives none.
        novelty_gap: The largest change of a novelty that follows from it.
        changed_novel: How many rows cross the limit beyond which a row is new in kind.
    """

    rows: int
    logit_gap: float
    probability_gap: float | None = None
    changed_labels: int | None = None
    feature_gap: float | None = None
    novelty_gap: float = 0.0
    changed_novel: int = 0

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
        if self.feature_gap is not None:
            record["feature_gap"] = round(self.feature_gap, 5)
            record["novelty_gap"] = round(self.novelty_gap, 5)
            record["changed_novel"] = self.changed_novel
        return record


def agreement_with_run(
    subject: Subject, outputs_of: Callable[[Sample], Outputs], samples: Iterable[Sample]
) -> Agreement:
    """Runs an export, given as `outputs_of`, on the samples, and compares it with the run."""
    expected: list[Tensor] = []
    exported: list[Tensor] = []
    run_features: list[Tensor] = []
    export_features: list[Tensor] = []
    for sample in samples:
        outputs = outputs_of(sample)
        expected += sample.logits.unbind()
        exported += outputs.logits.unbind()
        if sample.features is not None and outputs.features is not None:
            run_features += sample.features.unbind()
            export_features += outputs.features.unbind()
    result = agreement(subject.task, expected, exported)
    if subject.limits is None or not export_features or not result.is_finite:
        return result
    return _with_novelty(
        result, subject.limits.novelty, torch.stack(run_features), torch.stack(export_features)
    )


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


def _with_novelty(
    result: Agreement, novelty: Novelty, expected: Tensor, exported: Tensor
) -> Agreement:
    """Adds the comparison of the run's (rows, width) features with the export's."""
    run_novelties = novelty(expected)
    export_novelties = novelty(exported)
    gaps = [export_novelties - run_novelties, _gaps_in_ordinary_rows(novelty, expected, exported)]
    crosses_limit = (run_novelties > MOST_NOVELTY) != (export_novelties > MOST_NOVELTY)
    return replace(
        result,
        feature_gap=max(map(relative_gap, expected, exported)),
        novelty_gap=float(torch.cat(gaps).abs().max()),
        changed_novel=int(crosses_limit.sum()),
    )


def _gaps_in_ordinary_rows(novelty: Novelty, expected: Tensor, exported: Tensor) -> Tensor:
    """Returns what each row's error would do to its novelty, if the row lay at the median distance.

    The demo's rows are foreign to most runs, and a novelty of 1 would hide any error.
    """
    whitened = novelty.whiten(expected)
    errors = novelty.whiten(exported) - whitened
    nearest = torch.cdist(whitened, novelty.class_means).argmin(1)
    directions = torch.nn.functional.normalize(whitened - novelty.class_means[nearest])
    middle = len(novelty.training_distances) // 2
    # Between two rows, since on one of them the least error would change the rank.
    median = novelty.training_distances[middle - 1 : middle + 1].mean(0, keepdim=True)
    distances = (directions * median.sqrt() + errors).square().sum(1)
    return novelty.rank(distances) - novelty.rank(median)


def relative_gap(expected: Tensor, exported: Tensor) -> float:
    """Returns max |expected - exported| / (1 + max |expected|), or infinity for a NaN."""
    gap = (expected - exported).abs().max() / (1 + expected.abs().max())
    return float(gap) if gap.isfinite() else torch.inf
