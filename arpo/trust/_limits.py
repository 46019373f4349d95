"""`Limits`: all that a run stores in order to judge new rows."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from torch import Tensor

from arpo.trust._cut_offs import ACCURACIES, HeldOutAnswers
from arpo.trust._novelty import Novelty


@dataclass(frozen=True)
class Limits:
    """Statistics of one task's labelled rows. They hold no text.

    Attributes:
        novelty: Ranks new rows among them.
        held_out: How sure, and how right, the model was on them.
        label_shares: (labels,), the share of them that has each label.
    """

    novelty: Novelty
    held_out: HeldOutAnswers
    label_shares: Tensor

    def tensors(self) -> dict[str, Tensor]:
        parts = vars(self.novelty) | vars(self.held_out) | {"label_shares": self.label_shares}
        return {name: tensor.contiguous() for name, tensor in parts.items()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "Limits":
        novelty = Novelty(*(tensors[field.name] for field in fields(Novelty)))
        held_out = HeldOutAnswers(*(tensors[field.name] for field in fields(HeldOutAnswers)))
        return cls(novelty, held_out, tensors["label_shares"])

    def coverage(self) -> list[dict[str, Any]]:
        """Returns, as JSON, the share of the held-out rows that is answered at each accuracy."""
        table = []
        for accuracy in ACCURACIES:
            cut_off = self.held_out.cut_off(accuracy)
            row: dict[str, Any] = {"accuracy": accuracy}
            if cut_off is None:
                row["answered"] = 0.0
                row["reason"] = self.held_out.why_none_holds(accuracy)
            else:
                row["answered"] = round(cut_off.answered, 4)
                row["least_confidence"] = round(cut_off.confidence, 4)
            table.append(row)
        return table
