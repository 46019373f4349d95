"""Sums up any number of unlabelled rows in constant memory."""

import heapq
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from arpo.errors import require
from arpo.tasks import Task
from arpo.trust._answers import answered_labels, probability_of
from arpo.trust._drift import FEWEST_ROWS, drift_test
from arpo.trust._limits import Limits
from arpo.trust._novelty import MOST_NOVELTY
from arpo.types import Example

_SAMPLE_ROWS = 4000  # more would add no power, as the training rows are about as many
_NOVEL_ROWS_LISTED = 100
_NORMAL_QUANTILE = 1.96
_WIDENING = 0.3  # of the interval on each side, for each unit of the effect size


class Traffic:
    """New rows, as a model sees them. `add` them a block at a time, and then ask for the `summary`.

    Args:
        level: Of the test of drift.
    """

    def __init__(self, task: Task, limits: Limits, level: float) -> None:
        require(0 < level < 1, f"level must lie between 0 and 1, as in 0.05. Got {level}.")
        self._task = task
        self._limits = limits
        self._level = level
        self.rows = 0
        self._novel_rows = 0
        self._confidence_sum = 0.0
        self._probability_sums = torch.zeros(len(task.labels), dtype=torch.float64)
        self._farthest: list[tuple[float, dict[str, Any]]] = []
        # The rows with the lowest random keys are a uniform sample of all that were added.
        self._generator = torch.Generator().manual_seed(0)
        self._keys = torch.empty(0, dtype=torch.float64)
        self._sample = torch.empty(0, len(limits.novelty.centre))

    def add(self, rows: Sequence[Example], logits: Tensor, features: Tensor) -> None:
        task = self._task
        novelty = self._limits.novelty
        whitened = novelty.whiten(features)
        distances = novelty.distances(whitened)
        is_novel = novelty.rank(distances) > MOST_NOVELTY
        confidences = probability_of(task, logits, answered_labels(task, logits))
        self._keep_farthest(rows, logits, distances, confidences, is_novel)
        self._keep_sample(whitened)
        self.rows += len(rows)
        self._novel_rows += int(is_novel.sum())
        self._confidence_sum += float(confidences.sum())
        self._probability_sums += task.probabilities(logits.double()).sum(0)

    def summary(self) -> dict[str, Any]:
        """Returns what `TrainedModel.check` does."""
        require(
            self.rows >= FEWEST_ROWS,
            f"A check takes at least {FEWEST_ROWS} rows, and got {self.rows}.",
        )
        limits = self._limits
        labels = self._task.labels
        drift = drift_test(limits.novelty, self._sample)
        held_out = limits.held_out.of_this_model
        change = self._confidence_sum / self.rows - held_out.mean_confidence
        expected = min(1.0, max(0.0, held_out.accuracy + change))
        shares = self._probability_sums / self.rows
        return {
            "rows": self.rows,
            "training_rows": len(limits.novelty.training_distances),
            "drifted": drift.pvalue < self._level,
            "level": self._level,
            "drift_pvalue": drift.pvalue,
            "effect_size": drift.effect_size,
            "novel_share": self._novel_rows / self.rows,
            "usual_novel_share": limits.novelty.usual_novel_share,
            "label_shares": dict(zip(labels, shares.tolist(), strict=True)),
            "training_shares": dict(zip(labels, limits.label_shares.tolist(), strict=True)),
            "expected_accuracy": expected,
            "interval": self._interval(expected, drift.effect_size),
            "held_out_accuracy": held_out.accuracy,
            "novel_rows": [record for _, record in self._farthest],
        }

    def _interval(self, expected: float, effect_size: float) -> list[float]:
        """The confidences were calibrated on few rows, and hold less the farther new rows lie."""
        calibration_rows = self._limits.held_out.of_this_model.effective_rows
        # Agresti and Coull's rows keep the variance above 0 where the model is sure of all.
        smoothed = (expected * calibration_rows + 2) / (calibration_rows + 4)
        variance = smoothed * (1 - smoothed) * (1 / calibration_rows + 1 / self.rows)
        margin = _NORMAL_QUANTILE * math.sqrt(variance) + _WIDENING * effect_size
        return [max(0.0, expected - margin), min(1.0, expected + margin)]

    def _keep_sample(self, whitened: Tensor) -> None:
        new_keys = torch.rand(len(whitened), dtype=torch.float64, generator=self._generator)
        keys = torch.cat([self._keys, new_keys])
        kept = keys.argsort()[:_SAMPLE_ROWS]
        self._keys = keys[kept]
        self._sample = torch.cat([self._sample, whitened])[kept]

    def _keep_farthest(
        self,
        rows: Sequence[Example],
        logits: Tensor,
        distances: Tensor,
        confidences: Tensor,
        is_novel: Tensor,
    ) -> None:
        """Lists each text once, as one that is repeated would fill the list."""
        answers = self._task.decode(logits)
        by_text = {(entry[1]["text"], entry[1].get("pair")): entry for entry in self._farthest}
        for index in is_novel.nonzero()[:, 0].tolist():
            row = rows[index]
            record: dict[str, Any] = {"row": self.rows + index + 1, "text": row.text}
            if row.pair is not None:
                record["pair"] = row.pair
            record["answer"] = answers[index]
            record["confidence"] = round(float(confidences[index]), 4)
            by_text.setdefault((row.text, row.pair), (float(distances[index]), record))
        entries = by_text.values()
        self._farthest = heapq.nlargest(_NOVEL_ROWS_LISTED, entries, key=lambda entry: entry[0])
