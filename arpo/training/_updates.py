"""The optimiser and its learning rates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from arpo.models._prompted import PromptedModel
from arpo.training._team import Team


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    accumulate: int  # batches in a step
    lr: float
    head_lr: float
    weight_decay: float
    warmup: float  # the share of the steps over which the learning rate rises
    ramp: float  # the same for the disentanglement terms
    balanced: bool
    seed: int

    def lr_factor(self, step: float) -> float:
        rising = (step + 1) / max(1.0, self.warmup * self.steps)
        return min(1.0, rising, (self.steps - step) / max(1.0, (1 - self.warmup) * self.steps))

    def ramp_factor(self, step: int) -> float:
        return min(1.0, (step + 1) / max(1.0, self.ramp * self.steps))


class Updates:
    """AdamW with clipping. In float16, the loss is scaled so that its gradient does not vanish.

    Args:
        after: Called after each update.
    """

    def __init__(
        self,
        model: PromptedModel,
        schedule: Schedule,
        team: Team,
        *,
        float16: bool = False,
        after: Callable[[], None] | None = None,
    ) -> None:
        self._weights = list(model.trained_parameters().values())
        multiples, heads = model.tuning.rates(), set(model.head_parameters)
        groups = [
            {
                "params": [weight],
                "peak": schedule.lr * times,
                "weight_decay": schedule.weight_decay / times,
            }
            for weight, times in multiples.items()
        ]
        usual = [
            weight for weight in self._weights if weight not in multiples and weight not in heads
        ]
        groups += [
            {"params": usual, "peak": schedule.lr},
            {"params": model.head_parameters, "peak": schedule.head_lr},
        ]
        self._optimiser = torch.optim.AdamW(groups, weight_decay=schedule.weight_decay)
        self._scaler = torch.amp.GradScaler(model.device.type, init_scale=256.0, enabled=float16)
        self._team, self._after = team, after

    @property
    def loss_scale(self) -> float:
        return self._scaler.get_scale()

    def backward(self, loss: torch.Tensor) -> None:
        self._scaler.scale(loss).backward()

    def apply(self, lr_factor: float, *, skip: bool) -> bool:
        """Uses the gradients up. Returns whether they were finite: if not, nothing changes."""
        self._team.average_gradients(self._weights)
        self._scaler.unscale_(self._optimiser)
        finite = bool(torch.nn.utils.clip_grad_norm_(self._weights, 1.0).isfinite())
        if finite and not skip:
            for group in self._optimiser.param_groups:
                group["lr"] = group["peak"] * lr_factor
            self._optimiser.step()
            if self._after:
                self._after()
        self._scaler.update()
        self._optimiser.zero_grad()
        return finite

    def state_dict(self) -> dict[str, Any]:
        return {"optimiser": self._optimiser.state_dict(), "scaler": self._scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimiser.load_state_dict(state["optimiser"])
        self._scaler.load_state_dict(state["scaler"])
