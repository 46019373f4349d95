"""The base class of gates, which keeps their state and events and ignores non-finite losses."""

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
    """Records that the gate of `task` opened or closed at its `step`th update, and why.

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
            task: The name of the task. The gate keeps a separate state for each.

        In a `torch.distributed` group, loss and gradient are averaged, so all processes agree.
        """
        require(
            not isinstance(loss, str | dict | None),
            f"loss must be a number, got a {type(loss).__name__}.",
        )
        require(gradient is None or isinstance(gradient, Tensor), "gradient must be a tensor.")
        state = self._state(task)
        loss, gradient = _on_the_host(loss, gradient)
        if not math.isfinite(loss):
            return state["weight"]

        state["step"] += 1
        weight, reason = self.decide(state, loss, gradient)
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
        """Returns this step's weight and the reason for it, as a `GateDecision` or a plain tuple.

        `state` belongs to the task and is saved with the gate, so keep only numbers, lists and
        tensors in it. It holds the `step` (from 1), the last `weight`, and under `changed` the
        step at which the gate last opened or closed.
        """
        raise NotImplementedError

    def _state(self, task: str) -> State:
        return self._states.setdefault(task, {"step": 0, "weight": 0.0, "changed": 0})

    def state_dict(self) -> dict[str, Any]:
        """Returns a copy of each task's state and of the events, for a checkpoint."""
        return {
            "tasks": copy.deepcopy(self._states),
            "events": [list(event) for event in self.events],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restores what `state_dict` returned."""
        self._states = copy.deepcopy(state["tasks"])
        self.events = [GateEvent(*event) for event in state["events"]]


def _on_the_host(loss: float | Tensor, gradient: Tensor | None) -> tuple[float, Tensor | None]:
    """Returns the loss and the flat gradient on the CPU, averaged over the processes.

    The gradient is None unless all of it is finite.
    """
    if not isinstance(loss, Tensor):
        loss = torch.tensor(loss, dtype=torch.double)
    require(loss.numel() == 1, f"loss must be one number, got shape {tuple(loss.shape)}.")
    packed = loss.detach().flatten()
    if gradient is not None:  # in one tensor, so that the host waits for an accelerator once
        packed = torch.cat([packed, gradient.detach().flatten().to(packed.device)])
    packed = _mean_over_processes(packed).cpu().double()
    if gradient is None or not packed[1:].isfinite().all():
        return float(packed[0]), None
    return float(packed[0]), packed[1:]


def _mean_over_processes(value: Tensor) -> Tensor:
    distributed = torch.distributed
    if not (distributed.is_available() and distributed.is_initialized()):
        return value
    total = value.to("cuda" if distributed.get_backend() == "nccl" else value.device, copy=True)
    distributed.all_reduce(total)
    return total / distributed.get_world_size()


policies: Registry[Gate] = Registry("gate policy", "arpo.gate_policies")
