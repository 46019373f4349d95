"""What every gate has in common: its state, its record, and its handling of bad values."""

import copy
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from arpo._component import Component
from arpo.errors import require
from arpo.registry import Registry

State = dict[str, Any]


class GateEvent(NamedTuple):
    """The gate of `task` opened or closed at its `step`th update.

    Example:
        >>> gate = AlwaysGate()
        >>> _ = gate.update(1.0)
        >>> gate.events[0].step, gate.events[0].opened
        (1, True)
    """

    task: str
    step: int
    opened: bool
    reason: str


class GateDecision(NamedTuple):
    """What `Gate.decide` returns: a weight from 0 (closed) to 1, and the reason for it.

    Example:
        >>> GateDecision(0.0, "warming up").weight
        0.0
    """

    weight: float
    reason: str


class Gate(Component):
    """Turns a stream of task losses into a weight for the adversarial loss.

    A subclass writes `decide`.

    Example:
        >>> class Below(Gate):
        ...     def decide(self, state, loss, gradient):
        ...         return GateDecision(float(loss < 0.5), f"the loss is {loss}")
        >>> gate = Below()
        >>> [gate.update(loss) for loss in (1.0, 1.0, 0.4, 0.1)]
        [0.0, 0.0, 1.0, 1.0]
    """

    def __init__(self) -> None:
        self.events: list[GateEvent] = []
        self._states: dict[str, State] = {}

    def update(
        self, loss: float | Tensor, gradient: Tensor | None = None, *, task: str = ""
    ) -> float:
        """Takes one step's clean loss, and returns a weight from 0 (closed) to 1.

        Args:
            loss: A NaN or infinite one is ignored, and the last weight stands.
            gradient: Any cheap gradient of that loss, such as the head's.
            task: Each task has a state of its own.

        In a `torch.distributed` group, loss and gradient are averaged, so all processes agree.
        """
        require(
            not isinstance(loss, str | dict | None),
            f"loss must be a number, got a {type(loss).__name__}.",
        )
        require(gradient is None or isinstance(gradient, Tensor), "gradient must be a tensor.")
        state = self._state(task)
        value = (
            loss.detach() if isinstance(loss, Tensor) else torch.tensor(loss, dtype=torch.double)
        )
        require(value.numel() == 1, f"loss must be one number, got shape {tuple(value.shape)}.")
        both = value.flatten()
        if gradient is not None:  # together, so that the host waits for an accelerator once
            both = torch.cat([both, gradient.detach().flatten().to(both.device)])
        both = _across_processes(both).cpu().double()
        number = float(both[0])
        gradient = both[1:] if gradient is not None and both[1:].isfinite().all() else None
        if not math.isfinite(number):
            return state["weight"]

        state["step"] += 1
        weight, reason = self.decide(state, number, gradient)
        if (weight > 0) != (state["weight"] > 0):
            state["changed"] = state["step"]
            self.events.append(GateEvent(task, state["step"], weight > 0, reason))
        state["weight"] = float(weight)
        return state["weight"]

    def start_from(self, loss: float, *, task: str = "") -> None:
        """Measures progress from this loss, and not from that of the first steps.

        For a model that has learnt much before its first step, pass the loss of one that has not:
        `gate.start_from(math.log(classes))`.
        """
        self._state(task)["untrained_loss"] = float(loss)

    def decide(self, state: State, loss: float, gradient: Tensor | None) -> tuple[float, str]:
        """A `GateDecision`, or any (weight, reason).

        `state` is this task's, and is saved with the gate: keep numbers, lists and tensors in it.
        It holds `step` (from 1), the last `weight`, and the step at which it last `changed` side.
        """
        raise NotImplementedError

    def _state(self, task: str) -> State:
        return self._states.setdefault(task, {"step": 0, "weight": 0.0, "changed": 0})

    def state_dict(self) -> dict[str, Any]:
        return {
            "tasks": copy.deepcopy(self._states),
            "events": [list(event) for event in self.events],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._states = copy.deepcopy(state["tasks"])
        self.events = [GateEvent(*event) for event in state["events"]]


def _across_processes(value: Tensor) -> Tensor:
    group = torch.distributed
    if not (group.is_available() and group.is_initialized()):
        return value
    total = value.to("cuda" if group.get_backend() == "nccl" else value.device, copy=True)
    group.all_reduce(total)
    return total / group.get_world_size()


policies: Registry[Gate] = Registry("gate policy", "arpo.gate_policies")
