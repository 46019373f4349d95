"""Until its gate opens, every trial is the same computation. The trunk does it once."""

import copy
import math
from collections.abc import Callable
from typing import Any

from arpo.errors import TrainingError
from arpo.training._trainer import Signal, Trainer

_MOST_SNAPSHOT_BYTES = 2**29
_MOST_SNAPSHOTS = 300
_IN_TIME = 0.8  # of the steps


class Trunk:
    """A training with no perturbation, which grows only as far as some trial needs.

    It keeps what a gate would have heard at each step, so any gate can be replayed for nothing.
    """

    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self._steps = trainer, trainer.schedule.steps
        self._signals: list[Signal] = []
        self._failure: TrainingError | None = None
        size = 3 * sum(weight.nbytes for weight in trainer.model.trained_parameters().values())
        self._stride = math.ceil(
            self._steps / min(_MOST_SNAPSHOTS, 1 + _MOST_SNAPSHOT_BYTES // size)
        )
        self._snapshots = {0: self._snapshot()}

    def fork(self, trial: Trainer, share: float, on_step: Callable[[int], None]) -> None:
        """Moves a fresh trainer on to where its gate first opens.

        With `share` below 1 it becomes a short trial. It then skips further, to where that share
        of the remaining steps is left, and those steps hurry through the learning rates of all.
        """
        unused = copy.deepcopy(trial.gate)
        heard = (trial.hear(self._signal(step, on_step)) for step in range(self._steps))
        opening = next((step for step, weight in enumerate(heard) if weight), self._steps)
        wanted = self._steps - math.ceil(share * (self._steps - opening))
        if wanted:
            self._signal(wanted - 1, on_step)
        start = max(step for step in self._snapshots if step <= wanted)

        trial.gate = unused
        trial.load_state_dict(self._snapshots[start])
        # A short trial's gate has just opened, whatever it would have made of the skipped steps.
        for signal in self._signals[: min(start, opening + 1)]:
            trial.hear(signal)
        if start > opening:
            trial.record.opening, trial.record.start = opening, start

    def highest_threshold(self, gate: Any) -> float:
        """At which this fresh gate would still open in time to matter. The trunk must be whole."""
        low, high = 0.0, 1.0
        signals = self._signals[: math.ceil(_IN_TIME * self._steps)]
        for _ in range(7):
            trial = copy.deepcopy(gate)
            trial.threshold = (low + high) / 2
            opens = any(trial.update(loss, gradient, task=task) for loss, gradient, task in signals)
            low, high = (trial.threshold, high) if opens else (low, trial.threshold)
        return low

    def _signal(self, step: int, on_step: Callable[[int], None]) -> Signal:
        while len(self._signals) <= step:
            if self._failure:
                raise self._failure
            try:
                self._signals.append(self.trainer.advance())
            except TrainingError as error:
                self._failure = error
                raise
            done = self.trainer.step
            if done % self._stride == 0 or done == self._steps:
                self._snapshots[done] = self._snapshot()
            on_step(done)
        return self._signals[step]

    def _snapshot(self) -> dict[str, Any]:
        return {name: part for name, part in self.trainer.state_dict().items() if name != "gate"}
