"""One update: mixed precision, averaging over processes, clipping, and skipping a bad step."""

import copy
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from arpo.errors import TrainingError
from arpo.optim._processes import ProcessGroup

PRECISIONS = {"auto": None, "none": None, "bfloat16": torch.bfloat16, "float16": torch.float16}
_FROM_ACCELERATE = {"bf16": "bfloat16", "fp16": "float16"}
_MOST_BAD_STEPS = 10


class Optimizer:
    """AdamW. In float16, the loss is scaled so that its gradient does not vanish.

    Args:
        groups: Parameter groups, whose "lr" is their peak rate.
        steps: How many the training has. Half of them, or ten, may be bad in a row.
        precision: That of the matrix products. With "none" or "auto",
            `accelerate launch --mixed_precision` decides. Failing that, "auto" is bfloat16 on a
            GPU that has it.
        float16_weights: Whether the frozen weights are in float16.

    Attributes:
        faults: Each step that was skipped, and the term that was not finite in it.
    """

    def __init__(
        self,
        groups: Sequence[dict[str, Any]],
        *,
        steps: int,
        weight_decay: float,
        precision: str,
        float16_weights: bool = False,
    ) -> None:
        self._weights = [weight for group in groups for weight in group["params"]]
        self._device = self._weights[0].device.type
        if PRECISIONS[precision] is None:
            launched = os.environ.get("ACCELERATE_MIXED_PRECISION", "")
            precision = _FROM_ACCELERATE.get(launched, precision)
        if precision == "auto" and not float16_weights and _has_bfloat16(self._device):
            precision = "bfloat16"
        self._peaks = [group["lr"] for group in groups]
        self._dtype = PRECISIONS[precision]
        self._adam = torch.optim.AdamW(list(groups), weight_decay=weight_decay, fused=True)
        scales = float16_weights or precision == "float16"
        self._scaler = torch.amp.GradScaler(self._device, init_scale=256.0, enabled=scales)
        self._patience = min(_MOST_BAD_STEPS, math.ceil(steps / 2))
        self._processes = ProcessGroup()
        self.faults: list[tuple[int, str]] = []

    @property
    def loss_scale(self) -> float:
        return self._scaler.get_scale()

    def autocast(self) -> torch.autocast:
        return torch.autocast(self._device, self._dtype, enabled=self._dtype is not None)

    def backward(self, loss: Tensor) -> None:
        self._scaler.scale(loss).backward()

    def step(self, terms: Mapping[str, Tensor], lr_factor: float) -> Tensor:
        """Updates the weights and clears the gradients, without waiting for the device.

        Returns the `terms`, as means over the processes, and then the gradient's norm.
        """
        self._processes.average_gradients(self._weights)
        self._scaler.unscale_(self._adam)
        norm = torch.nn.utils.clip_grad_norm_(self._weights, 1.0)
        means = self._processes.mean(torch.stack([*terms.values(), norm]).detach())
        for group, peak in zip(self._adam.param_groups, self._peaks, strict=True):
            group["lr"] = peak * lr_factor
        is_bad = ~means.isfinite().all()
        if self._device != "mps":  # the other devices' fused AdamW skips the step by itself
            vars(self._adam)["found_inf"] = is_bad.float()
        if self._device != "mps" or not is_bad:
            self._adam.step()
        self._scaler.update()
        self._adam.zero_grad()
        return means

    def finite_terms(self, number: int, terms: list[str], means: list[float]) -> dict[str, float]:
        """Returns the finite terms among what `step` returned for the step of that number.

        It records a step that was skipped, and raises after too many in a row.
        """
        values = dict(zip([*terms, "gradient"], means, strict=True))
        bad = [name for name, value in values.items() if not math.isfinite(value)]
        if bad:
            self._record_fault(number, bad[0])
        return {name: round(values[name], 5) for name in terms if name not in bad}

    def _record_fault(self, number: int, term: str) -> None:
        self.faults.append((number, term))
        recent = [step for step, _ in self.faults if number - step < self._patience]
        if len(recent) == self._patience:
            streak = f"{self._patience} steps in a row, up to " if self._patience > 1 else ""
            raise TrainingError(
                f"The {term} term was not finite in {streak}step {number + 1}. "
                "Lower train.lr, or that term's weight."
            )

    def state_dict(self) -> dict[str, Any]:
        moments = copy.deepcopy(self._adam.state_dict()["state"])
        return {"moments": moments, "scaler": self._scaler.state_dict(), "faults": [*self.faults]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        moments = {}
        for index, by_name in state["moments"].items():
            weight = self._weights[index]
            moments[index] = {name: _laid_out(weight, moment) for name, moment in by_name.items()}
        self._adam.load_state_dict(self._adam.state_dict() | {"state": moments})
        if state.get("scaler"):
            self._scaler.load_state_dict(state["scaler"])
        self.faults = list(state.get("faults", ()))


def _has_bfloat16(device: str) -> bool:
    return device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def _laid_out(weight: Tensor, moment: Tensor) -> Tensor:
    """A file loses a channels-last layout, and fused AdamW takes it to be the weight's."""
    return torch.empty_like(weight).copy_(moment) if moment.ndim else moment.clone()
