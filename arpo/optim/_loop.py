"""The loop. A training that resumes from its saved state ends as an undisturbed one does."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from arpo.errors import TrainingWarning, notify
from arpo.optim._optimizer import Optimizer
from arpo.optim._processes import ProcessGroup
from arpo.runs import Checkpoint


class _Unread(NamedTuple):
    """A step whose terms are still on the device."""

    terms: list[str]
    values: Tensor
    gate: float


class Loop:
    """A subclass writes `training_step`, which ends in `_update`, and its state's two methods."""

    _optimizer: Optimizer
    _history: list[dict[str, float]]
    _unread: _Unread | None = None

    @property
    def history(self) -> list[dict[str, float]]:
        """Each step's terms, and the gate's weight."""
        self._read()
        return self._history

    @history.setter
    def history(self, steps: list[dict[str, float]]) -> None:
        self._history, self._unread = steps, None

    @property
    def step(self) -> int:
        """How many steps are done."""
        return len(self._history) + (self._unread is not None)

    def training_step(self) -> object:
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        raise NotImplementedError

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        raise NotImplementedError

    def _update(self, terms: Mapping[str, Tensor], lr_factor: float, gate: float) -> None:
        self._read()
        self._unread = _Unread(list(terms), self._optimizer.step(terms, lr_factor), gate)
        if self._unread.values.is_cpu:
            self._read()

    def _read(self, *wanted: Tensor) -> list[Tensor]:
        """Brings `wanted` to the host, flat, and with them the last step's terms, in one wait."""
        last, self._unread = self._unread, None
        parts = [own.detach().flatten() for own in (*wanted, *([last.values] if last else ()))]
        read = list(torch.cat(parts).cpu().split([len(own) for own in parts])) if parts else []
        if last:
            terms = self._optimizer.finite_terms(self.step, last.terms, read.pop().tolist())
            self._history.append(terms | {"gate": round(last.gate, 5)})
        return read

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
        self._read()
        for name, count in Counter(name for _, name in self._optimizer.faults).items():
            notify(
                f"Skipped {count} step(s) in which the {name} term was not finite.", TrainingWarning
            )
