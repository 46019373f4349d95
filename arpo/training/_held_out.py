"""A model's scores on source rows that it was not fitted on."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from arpo.data import Corpus
from arpo.evaluation import Predictor, fixed_sample
from arpo.heads import Rows
from arpo.training._readouts import rows_of, shares_of

_MOST_ROWS = 2000


@dataclass(frozen=True)
class HeldOut:
    """Rows whose features are logits. For classes, those are the evidence, with no shares.

    Attributes:
        validation: Scored by the model as it is.
        out_of_fold: The training rows, by the cross-validation of a closed-form head.
        is_tuned: Whether the model has moved on from that head.
    """

    validation: Rows
    out_of_fold: Rows | None
    is_tuned: bool

    @classmethod
    def of(
        cls,
        predictor: Predictor,
        corpus: Corpus,
        out_of_fold: Rows | None,
        *,
        is_tuned: bool,
        balanced: bool,
    ) -> "HeldOut":
        examples = fixed_sample(corpus.validation, _MOST_ROWS)
        logits = predictor.logits(examples).double()
        shares = shares_of(predictor)
        if shares is not None:
            logits = logits - shares.log()
        validation = rows_of(predictor, corpus, examples, logits, balanced=balanced)
        return cls(validation, out_of_fold, is_tuned)

    @property
    def of_this_model(self) -> Rows:
        """The rows that can calibrate the model as it is now."""
        return self.validation if self.is_tuned else self.pooled

    @property
    def pooled(self) -> Rows:
        """All the rows. Calibrated scores of the start and of the tuned model mean the same."""
        if self.out_of_fold is None:
            return self.validation
        columns: dict[str, Any] = {
            name: torch.cat([getattr(self.validation, name), getattr(self.out_of_fold, name)])
            for name in ("features", "targets", "labels", "domains")
        }
        columns["sample_weights"] = torch.cat([self.validation.counts, self.out_of_fold.counts])
        return replace(self.validation, **columns, copies=None, positions=None)
