"""The loop. A training that resumes from its saved state ends as an undisturbed one does."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from arpo.errors import TrainingWarning, notify
from arpo.optim._optimizer import Optimizer
from arpo.runs import Checkpoint


class _Unread(NamedTuple):
    """A step whose terms are still on the device."""

    terms: list[str]
    values: Tensor
    gate: float


class Loop:
    """Takes optimiser steps, records their terms, and checkpoints between them.

    A subclass writes `training_step`, which ends in `_update`, and `state_dict` and
    `load_state_dict`.
    """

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
        self._history = steps
        self._unread = None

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
        """Copies `wanted` to the host, flat. The last step's terms come along in the same wait."""
        last = self._unread
        self._unread = None
        parts = [tensor.detach().flatten() for tensor in wanted]
        if last:
            parts.append(last.values.detach().flatten())
        if not parts:
            return []
        read = list(torch.cat(parts).cpu().split([len(part) for part in parts]))
        if last:
            terms = self._optimizer.finite_terms(self.step, last.terms, read.pop().tolist())
            self._history.append(terms | {"gate": round(last.gate, 5)})
        return read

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
