"""Keeps the best state of a training, by the source's validation rows."""

import math
from collections.abc import Callable
from typing import Any

from arpo.models._prompted import PromptedModel

_CHECKS = 3  # after that of the start


class BestState:
    """Scores the start and a few later steps. A tie goes to the later, which is the more robust."""

    def __init__(self, model: PromptedModel, validate: Callable[[], float], steps: int) -> None:
        self._model, self._validate = model, validate
        self._due = {math.ceil(steps * check / _CHECKS) for check in range(_CHECKS + 1)}
        self.state: dict[str, Any] = {"scores": [], "step": 0, "weights": {}}

    def check(self, step: int) -> None:
        scores = self.state["scores"]
        if step not in self._due or (scores and scores[-1][0] == step):
            return
        score = self._validate()
        score = score if math.isfinite(score) else -1.0
        kept = {"step": step, "weights": self._model.trained_weights()}
        is_best = all(score >= earlier for _, earlier in scores)
        # A new dict, as a saved state may hold the old one.
        self.state = self.state | (kept if is_best else {}) | {"scores": [*scores, [step, score]]}

    def restore(self) -> dict[str, Any]:
        """Returns the step that was kept, and each step's score."""
        if self.state["weights"]:
            self._model.load_trained_weights(self.state["weights"])
        return {"step": self.state["step"], "scores": self.state["scores"]}
