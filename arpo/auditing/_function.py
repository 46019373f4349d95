"""A classifier that is only a function from texts to probabilities."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from arpo.auditing._queries import Classifier
from arpo.errors import ArpoWarning, InputError
from arpo.inference import TrainedModel
from arpo.types import Example

_BATCH_ROWS = 256


class Function(Classifier):
    """Calls `function` on lists of texts, or of (text, pair) tuples.

    It may return an array, a tensor, a data frame, or for each text a dict by label. With two
    labels, the second one's probability is enough.
    """

    def __init__(
        self,
        function: Callable[[list[Any]], Any],
        labels: Sequence[str] = (),
        *,
        multi_label: bool = False,
    ) -> None:
        self._function = function
        self.labels = labels
        self.multi_label = multi_label

    def attach_run(self, run: TrainedModel) -> None:
        """Records that the function gives this run's probabilities, and takes its thresholds."""
        self.run = run
        task = run.predictor.task
        thresholds = getattr(task, "thresholds", None)
        if thresholds:
            by_label = dict(zip(task.labels, thresholds, strict=True))
            self.thresholds = [by_label.get(label, 0.5) for label in self.labels]

    def logits(self, rows: Sequence[Example]) -> Tensor:
        texts = [row.text if row.pair is None else (row.text, row.pair) for row in rows]
        tables = []
        # An arpo model would warn of the cut rows in each batch of attacked texts.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* rows are (cut|unreadable)", ArpoWarning)
            for start in range(0, len(texts), _BATCH_ROWS):
                tables.append(self._as_table(self._function(texts[start : start + _BATCH_ROWS])))
        probabilities = torch.cat(tables)
        self._require_probabilities(probabilities)
        if self.multi_label:
            return probabilities.logit(1e-12).float()
        return probabilities.clamp_min(1e-30).log().float()

    def _require_probabilities(self, table: Tensor) -> None:
        gaps_from_one = (table.sum(1) - 1).abs()
        has_valid_sums = self.multi_label or gaps_from_one.max() < 0.02
        if has_valid_sums and table.min() >= 0 and table.max() <= 1.001:
            return
        worst_row = table[gaps_from_one.nan_to_num(2).argmax()]
        raise InputError(
            "The model must give probabilities, from 0 to 1 and with a sum of 1 for each text. "
            f"It gave {worst_row.tolist()[:8]}. For logits, apply a softmax."
        )

    def _as_table(self, answer: Any) -> Tensor:
        """Returns the function's answer as a (texts, outputs) tensor.

        If the answer names its outputs and `labels` is empty, those names become `labels`.
        """
        if hasattr(answer, "columns"):
            answer = answer.to_dict("records")
        if isinstance(answer, list) and answer and isinstance(answer[0], Mapping):
            records = [{str(name): value for name, value in row.items()} for row in answer]
            if not self.labels:
                self.labels = list(records[0])
            answer = [[record.get(name, 0.0) for name in self.labels] for record in records]
        table = _as_tensor(answer)
        if table.ndim not in (1, 2):
            raise InputError(
                f"The model must give a row for each text, got shape {tuple(table.shape)}."
            )
        table = table.view(len(table), -1)
        return torch.cat([1 - table, table], 1) if table.shape[1] == 1 else table


def _as_tensor(answer: Any) -> Tensor:
    if isinstance(answer, Tensor):
        return answer.detach().cpu().double()
    try:
        return torch.tensor(np.array(answer, float))
    except (ValueError, TypeError):
        raise InputError(f"The model must give numbers, but it gave {str(answer)[:80]}.") from None
