"""Chooses the weights that a distillation ends with, by the source's validation images."""

import math
from typing import Any

from arpo.distill._adversaries import PGD
from arpo.distill._evaluation import evaluate
from arpo.distill._tasks import ImageTask
from arpo.distill._trainer import Distiller

_CHECKS = 3  # not counting the check of the start
_METRICS = ("accuracy", "auc", "text_recall_at_1", "cider")  # each task has one of them


class BestState:
    """Scores the start and a few later steps, by the mean of the clean and the attacked score.

    It keeps the last step, unless that is behind the start, or behind the best step by over a
    standard error. So the result is never behind the start on both scores.

    Attributes:
        state: The checks so far, and the weights of the best. A checkpoint holds it.
    """

    def __init__(self, trainer: Distiller, validation: ImageTask, attack: PGD) -> None:
        self._trainer = trainer
        self._validation = validation
        self._attack = attack
        steps = trainer.schedule.steps
        self._due = {math.ceil(steps * check / _CHECKS) for check in range(_CHECKS + 1)}
        self.state: dict[str, Any] = {"checks": [], "weights": {}}

    def check(self) -> None:
        """Scores the student if a check is due at its step, and remembers the best weights."""
        step = self._trainer.step
        checks = self.state["checks"]
        if step not in self._due or any(check["step"] == step for check in checks):
            return
        latest = {"step": step, **self._scores()}
        weights = self.state["weights"]
        if all(_mean(latest) >= _mean(earlier) for earlier in checks):
            weights = self._trainer.student.tuned_state()
        self.state = {"checks": [*checks, latest], "weights": weights}

    def restore(self) -> dict[str, Any]:
        """Loads the chosen weights into the student, and returns the record of the choice."""
        checks = self.state["checks"]
        start = checks[0]
        kept = checks[-1]
        best = max(reversed(checks), key=_mean)  # of equals, the latest
        rows = len(self._validation.images)
        # That of a share. CIDEr can exceed 1, and then has no allowance.
        error = math.sqrt(max(0.0, _mean(best) * (1 - _mean(best))) / rows)
        if _mean(kept) < max(_mean(start), _mean(best) - error):
            kept = best
            self._trainer.student.load_tuned_state(self.state["weights"])
        return {"step": kept["step"], "rows": rows, "checks": checks}

    def _scores(self) -> dict[str, float]:
        schedule = self._trainer.schedule
        scores = evaluate(
            self._trainer.student,
            self._validation,
            self._attack,
            batch_size=schedule.batch_size,
            seed=schedule.seed,
        )
        (metric,) = (name for name in _METRICS if name in scores)
        return {"clean": scores[metric], "attacked": scores[f"robust_{metric}"]}


def _mean(check: dict[str, float]) -> float:
    return (check["clean"] + check["attacked"]) / 2
