"""The loop. A training that resumes from its saved state ends as an undisturbed one does."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from arpo.errors import notify
from arpo.optim._optimizer import Optimizer
from arpo.optim._processes import ProcessGroup
from arpo.runs import Checkpoint


class Loop:
    """A subclass writes `training_step`, which appends to `history`, and its state's two methods.

    Attributes:
        history: Each step's terms, and the gate's weight.
    """

    history: list[dict[str, float]]
    _optimizer: Optimizer

    @property
    def step(self) -> int:
        """How many steps are done."""
        return len(self.history)

    def training_step(self) -> object:
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        raise NotImplementedError

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        raise NotImplementedError

    def _resume(self, checkpoint: Checkpoint) -> bool:
        """Every process takes the state that the first one finds, if it finds any."""
        if state := ProcessGroup().broadcast(checkpoint.restore()):
            self.load_state_dict(state)
        return bool(state)

    def _run(self, steps: int, checkpoint: Checkpoint, on_step: Callable[[], None]) -> None:
        with checkpoint.keeping(self.state_dict) as tick:
            while self.step < steps:
                self.training_step()
                tick()
                on_step()
        for name, count in Counter(name for _, name in self._optimizer.faults).items():
            notify(f"Skipped {count} step(s) in which the {name} term was not finite.")
