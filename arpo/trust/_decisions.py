"""Which rows the model answers, and which go to a person."""

from typing import NamedTuple

from torch import Tensor

from arpo.errors import ReliabilityWarning, notify
from arpo.tasks import Task
from arpo.trust._answers import answered_labels, probability_of
from arpo.trust._cut_offs import ACCURACIES
from arpo.trust._limits import Limits
from arpo.trust._novelty import MOST_NOVELTY


class Decision(NamedTuple):
    """`passed_on` is "novel" or "unsure" for a row that a person should see, and otherwise None."""

    novelty: float
    passed_on: str | None


class Decider:
    """Decides rows so that those it answers hold an accuracy. It warns if none can."""

    def __init__(self, task: Task, limits: Limits, accuracy: float) -> None:
        self._task = task
        self._novelty = limits.novelty
        self._cut_off = limits.held_out.cut_off(accuracy)
        if self._cut_off is None:
            reason = limits.held_out.why_none_holds(accuracy)
            held = [lower for lower in ACCURACIES if limits.held_out.cut_off(lower)]
            advice = "Label more rows"
            if held:
                advice += f", or ask for {max(held):g}"
            notify(
                f"Every row is passed to a person, as no cut-off holds an accuracy of "
                f"{accuracy:g} ({reason}). {advice}.",
                ReliabilityWarning,
            )

    def __call__(self, logits: Tensor, features: Tensor) -> list[Decision]:
        answers = answered_labels(self._task, logits)
        confidences = probability_of(self._task, logits, answers).tolist()
        novelties = self._novelty(features).tolist()
        decisions = []
        for confidence, novelty in zip(confidences, novelties, strict=True):
            if novelty > MOST_NOVELTY:
                passed_on = "novel"
            elif self._cut_off is not None and confidence >= self._cut_off.confidence:
                passed_on = None
            else:
                passed_on = "unsure"
            decisions.append(Decision(novelty, passed_on))
        return decisions
