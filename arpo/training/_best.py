"""Chooses the weights that a training ends with, by the source's validation rows."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from arpo.models import PromptedModel

_CHECKS = 3  # not counting the check of the start


class _Candidate(NamedTuple):
    step: int
    averaged: bool  # whether its weights are averaged with those of the start
    errors_behind: int  # how many standard errors it may be behind the best score


class BestState:
    """Scores the start and a few later steps.

    A few hundred rows cannot rank close states, and a new domain is least safe with one from the
    middle of a training. So among those within a standard error of the best, and no worse than the
    start, it prefers in turn: the mean of a fitted start and the end, the end, the start, and the
    mean of a fitted start and the best. That last may be two errors behind, since the highest of
    several noisy scores overstates its state.

    Args:
        validate: Returns the model's score as it is now, from 0 to 1.
        rows: The effective number of rows that score is from.
        steps: How many steps the training has.
    """

    def __init__(
        self, model: PromptedModel, validate: Callable[[], float], rows: float, steps: int
    ) -> None:
        self._model = model
        self._validate = validate
        self._rows = rows
        self._due = {math.ceil(steps * check / _CHECKS) for check in range(_CHECKS + 1)}
        self.state: dict[str, Any] = {"scores": [], "step": 0, "weights": {}, "start": {}}

    def check(self, step: int) -> None:
        """Scores the model if a check is due at this step, and remembers the best weights."""
        scores = self.state["scores"]
        if step not in self._due or step in dict(scores):
            return
        score = self._score()
        weights = self._model.trained_weights()
        state = dict(self.state)  # a copy, as a saved state may hold the old dict
        if not scores:
            state["start"] = weights
        if all(score >= earlier for _, earlier in scores):
            state["step"] = step
            state["weights"] = weights
        state["scores"] = [*scores, [step, score]]
        self.state = state

    def restore(self) -> dict[str, Any]:
        """Loads the preferred weights into the model.

        Returns the "step" that was kept, whether it was "averaged", and each step's score.
        """
        scores = self.state["scores"]
        score_at = dict(scores)
        best_step = self.state["step"]
        last_step = max(score_at)
        weights_at = {
            best_step: self.state["weights"],
            0: self.state["start"],
            last_step: self._model.trained_weights(),
        }
        best = max(score_at.values())
        start_score = scores[0][1]
        error = math.sqrt(max(0.0, best * (1 - best)) / self._rows)

        for step, averaged, errors_behind in self._candidates(best_step, last_step):
            if averaged:
                self._model.load_trained_weights(_mean(self.state["start"], weights_at[step]))
                score = self._score()
            else:
                self._model.load_trained_weights(weights_at[step])
                score = score_at[step]
            if score >= max(start_score, best - errors_behind * error):
                break
        return {"step": step, "averaged": averaged, "score": score, "scores": scores}

    def _candidates(self, best_step: int, last_step: int) -> list[_Candidate]:
        """Lists them in order of preference. The last always qualifies."""
        candidates = [
            _Candidate(last_step, averaged=True, errors_behind=1),
            _Candidate(last_step, averaged=False, errors_behind=1),
            _Candidate(0, averaged=False, errors_behind=1),
            _Candidate(best_step, averaged=True, errors_behind=2),
            _Candidate(best_step, averaged=False, errors_behind=0),
        ]
        if self._model.readouts:
            return candidates
        return [candidate for candidate in candidates if not candidate.averaged]

    def _score(self) -> float:
        score = self._validate()
        return score if math.isfinite(score) else -1.0


def _mean(first: dict[str, Tensor], second: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: (first[name] + second[name]) / 2 for name in second}
