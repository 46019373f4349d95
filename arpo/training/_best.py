"""Chooses the weights that a training ends with, by the source's validation rows."""

import math
from collections.abc import Callable
from typing import Any

from arpo.models import PromptedModel

_CHECKS = 3  # after that of the start


class BestState:
    """Scores the start and a few later steps.

    A few hundred rows cannot rank close states, and a new domain is least safe with one from the
    middle of a training. So among those within a standard error of the best, and no worse than the
    start, it prefers in turn: the mean of a fitted start and the end, the end, the start, and the
    mean of a fitted start and the best. That last may be two errors behind, since the highest of
    several noisy scores overstates its state.
    """

    def __init__(
        self, model: PromptedModel, validate: Callable[[], float], rows: int, steps: int
    ) -> None:
        self._model, self._validate, self._rows = model, validate, rows
        self._due = {math.ceil(steps * check / _CHECKS) for check in range(_CHECKS + 1)}
        self.state: dict[str, Any] = {"scores": [], "step": 0, "weights": {}, "start": {}}

    def check(self, step: int) -> None:
        scores = self.state["scores"]
        if step not in self._due or (scores and scores[-1][0] == step):
            return
        score, weights = self._score(), self._model.trained_weights()
        is_best = all(score >= earlier for _, earlier in scores)
        kept = {"step": step, "weights": weights} if is_best else {}
        # A new dict, as a saved state may hold the old one.
        self.state = self.state | kept | ({} if scores else {"start": weights})
        self.state["scores"] = [*scores, [step, score]]

    def restore(self) -> dict[str, Any]:
        """Returns the "step" that was kept, whether it was "averaged", and each step's score."""
        model, start, scores = self._model, self.state["start"], self.state["scores"]
        end, best = model.trained_weights(), max(score for _, score in scores)
        error = math.sqrt(max(0.0, best * (1 - best)) / self._rows)
        top, last = self.state["step"], scores[-1][0]
        states = {top: self.state["weights"], 0: start, last: end}
        preferred = (last, True, 1), (last, False, 1), (0, False, 1), (top, True, 2)
        for step, averaged, errors in (*preferred, (top, False, 0)):
            if averaged and not model.readouts:
                continue
            own = states[step]
            model.load_trained_weights(
                {name: (start[name] + own[name]) / 2 for name in own} if averaged else own
            )
            score = self._score() if averaged else dict(scores)[step]
            if score >= max(scores[0][1], best - errors * error):
                break
        return {"step": step, "averaged": averaged, "score": score, "scores": scores}

    def _score(self) -> float:
        return score if math.isfinite(score := self._validate()) else -1.0
