"""The rows that an export is checked on. A run stores no text, so the default is the demo's."""

import csv
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from arpo.data import DEMO_FOLDER
from arpo.types import Batch


@functools.cache
def demo_texts() -> tuple[str, ...]:
    texts: list[str] = []
    for path in sorted(DEMO_FOLDER.glob("*.tsv")):
        with path.open(encoding="utf-8", newline="") as file:
            texts += [row["text"] for row in csv.DictReader(file, delimiter="\t")]
    return tuple(texts)


class Outputs(NamedTuple):
    """What an export gives for a `Sample`. It has features only where `decide` needs them."""

    logits: Tensor
    features: Tensor | None = None


@dataclass(frozen=True)
class Sample:
    """A few sequences on the CPU, padded on the right, with the run's logits for them.

    Attributes:
        ids: The (sequences, tokens) input ids.
        mask: The attention mask.
        types: The token type ids, if the model takes them.
        first_answers: In a task that writes text, the first token of each answer. The logit is then
            that token's log-probability.
        logits: For a span head they are (sequences, tokens, 2), and 0 at padding.
        features: What the run's head read, if the run has novelty statistics.
    """

    ids: Tensor
    mask: Tensor
    types: Tensor | None
    first_answers: Tensor | None
    logits: Tensor
    features: Tensor | None

    @classmethod
    def of(cls, batch: Batch, logits: Tensor, features: Tensor | None) -> "Sample":
        mask = batch.attention_mask.cpu()
        types = None if batch.token_type_ids is None else batch.token_type_ids.cpu()
        logits = logits.float().cpu()
        first_answers = None
        if batch.answers is not None:
            first_answers = batch.answers[:, :1].cpu()
            logits = logits[:, :1]
        logits = without_padding(logits, mask)
        features = None if features is None else features.float().cpu()
        return cls(batch.input_ids.cpu(), mask, types, first_answers, logits, features)

    def one_by_one(self) -> Iterator["Sample"]:
        """Yields each sequence alone, with no padding."""
        for index, length in enumerate(self.mask.sum(1).tolist()):
            row = slice(index, index + 1)
            yield Sample(
                self.ids[row, :length],
                self.mask[row, :length],
                None if self.types is None else self.types[row, :length],
                None if self.first_answers is None else self.first_answers[row],
                self.logits[row, :length] if self.logits.ndim == 3 else self.logits[row],
                None if self.features is None else self.features[row],
            )

    def inputs(
        self, pad_id: int = 0, side: str = "right", before: Sequence[int] = ()
    ) -> dict[str, Tensor]:
        """Returns a model's inputs, padded on that `side`, with the ids `before` leading each."""
        start = (len(before), 0)
        leading = torch.tensor(before, dtype=torch.long).expand(len(self.ids), -1)
        inputs = {
            "input_ids": torch.cat([leading, self.ids.where(self.mask.bool(), pad_id)], 1),
            "attention_mask": torch.nn.functional.pad(self.mask, start, value=1),
        }
        if self.types is not None:
            inputs["token_type_ids"] = torch.nn.functional.pad(self.types, start)
        if side == "right":
            return inputs
        padding_first = inputs["attention_mask"].argsort(dim=1, stable=True)
        return {name: values.gather(1, padding_first) for name, values in inputs.items()}


def without_padding(logits: Tensor, mask: Tensor) -> Tensor:
    """Sets a span head's logits to 0 at padding. No other head has logits for each token."""
    return logits.where(mask[..., None].bool(), 0.0) if logits.ndim == 3 else logits
