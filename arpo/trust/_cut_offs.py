"""How sure the model must be, for its answers to hold an accuracy."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from arpo.errors import require

ACCURACIES = (0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99)  # those that a report shows
_CONFIDENCE = 0.9  # of the lower bound
_SECOND_CONFIDENCE = 0.95  # of that from a tuned model's validation rows alone
# How far that bound may lie under the accuracy: in points, and as a share of the allowed errors.
_MOST_SHORTFALL = 0.02
_MOST_EXTRA_ERRORS = 0.4


class CutOff(NamedTuple):
    """The least confidence that is answered, and the share of the held-out rows that reach it."""

    confidence: float
    answered: float


@dataclass(frozen=True)
class HeldOutAnswers:
    """The answers to labelled rows, each from a model that was not fitted on it.

    Attributes:
        confidences: (rows,), the probability of each answer.
        is_right: (rows,).
        is_novel: (rows,). Such a row is passed to a person, however sure its answer is.
        is_from_start: (rows,), whether the closed-form head answered in a tuned model's place.
        weights: (rows,), which give the labels the shares that the model expects.
    """

    confidences: Tensor
    is_right: Tensor
    is_novel: Tensor
    is_from_start: Tensor
    weights: Tensor

    def __len__(self) -> int:
        return len(self.confidences)

    def __getitem__(self, chosen: Tensor) -> "HeldOutAnswers":
        return HeldOutAnswers(**{name: column[chosen] for name, column in vars(self).items()})

    @property
    def of_this_model(self) -> "HeldOutAnswers":
        return self[~self.is_from_start]

    @property
    def accuracy(self) -> float:
        return float(self.weights @ self.is_right.double() / self.weights.sum())

    @property
    def mean_confidence(self) -> float:
        return float(self.weights @ self.confidences.double() / self.weights.sum())

    @property
    def effective_rows(self) -> float:
        return float(self.weights.sum().square() / self.weights.square().sum())

    def cut_off(self, accuracy: float) -> CutOff | None:
        """Returns the lowest cut-off that holds the accuracy, or None if none does.

        A tuned model's own rows are few, but they alone can show that it is better than its start.
        Their bound is stricter, as it is a second look, at rows that also chose the step to keep.
        """
        confidence = min(
            self._least_confidence(accuracy, _CONFIDENCE),
            self.of_this_model._least_confidence(accuracy, _SECOND_CONFIDENCE),
        )
        if confidence == math.inf:
            return None
        is_answered = (self.confidences >= confidence) & ~self.is_novel
        return CutOff(confidence, float(self.weights[is_answered].sum() / self.weights.sum()))

    def why_none_holds(self, accuracy: float) -> str:
        """Says why `cut_off` gave None."""
        needed = math.ceil(math.log(1 - _CONFIDENCE) / math.log(_least_bound(accuracy)))
        is_right = self._surest_first().is_right
        if len(is_right) < needed:
            return f"too few rows: it takes at least {needed}, and the run has {len(is_right)}"
        reached = is_right.double().cumsum(0) / torch.arange(1, len(is_right) + 1)
        if (reached[needed - 1 :] >= accuracy).any():
            return f"too few rows: {len(is_right)} cannot show that it would hold"
        return f"even its {needed} surest answers are not that accurate"

    def _surest_first(self) -> "HeldOutAnswers":
        """Leaves out the novel rows too."""
        ordinary = self[~self.is_novel]
        return ordinary[ordinary.confidences.argsort(descending=True, stable=True)]

    def _least_confidence(self, accuracy: float, certainty: float) -> float:
        """Returns infinity if no confidence is enough.

        The rows above it must reach the accuracy. They must also be so many that the
        Clopper-Pearson lower bound of their accuracy is close behind.
        """
        from scipy.stats import beta

        least_bound = _least_bound(accuracy)
        rows = self._surest_first()
        answered = rows.weights.cumsum(0)
        reached = (rows.weights * rows.is_right).cumsum(0) / answered
        sizes = answered.square() / rows.weights.square().cumsum(0)  # effective, under the weights
        right = reached * sizes
        bounds = beta.ppf(1 - certainty, right.numpy(), (sizes - right + 1).numpy())
        holds = (reached >= accuracy) & (torch.from_numpy(bounds) >= least_bound)
        holds[:-1] &= rows.confidences[:-1] > rows.confidences[1:]  # no cut-off parts equals
        if not holds.any():
            return math.inf
        if holds[-1]:
            return 0.0
        return float(rows.confidences[holds.nonzero().max()])


def with_spread_of(confidences: Tensor, reference: Tensor) -> Tensor:
    """Moves each confidence to the same quantile of `reference`."""
    ranks = torch.searchsorted(confidences.sort().values, confidences)
    return reference.quantile((ranks.double() + 0.5) / len(confidences))


def _least_bound(accuracy: float) -> float:
    require(0 < accuracy < 1, f"accuracy must lie between 0 and 1, as in 0.95. Got {accuracy}.")
    return accuracy - min(_MOST_SHORTFALL, _MOST_EXTRA_ERRORS * (1 - accuracy), accuracy / 2)
