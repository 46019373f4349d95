"""Statistics of a loss curve and its gradients. They ignore the scale of the loss."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from arpo.errors import require, unknown
from arpo.gate._base import State

_AVERAGES = ("ema", "window")
_MAD_TO_DEVIATION = 1.4826  # for a normal distribution


@dataclass(frozen=True)
class Averager:
    """A sliding window, or a bias-corrected moving average of the same effective length."""

    window: int
    kind: str = "ema"

    def __post_init__(self) -> None:
        require(self.window >= 2, f"window must be at least 2, got {self.window}.")
        require(self.kind in _AVERAGES, unknown("average", self.kind, _AVERAGES))

    def add(self, state: State, key: str, value: Any) -> Any:
        """Adds a number or tensor to the series `key`, and returns the series' average."""
        if self.kind == "window":
            values = self.append(state, key, value)
            return sum(values) / len(values)
        decay = 1 - 2 / (self.window + 1)
        total, mass = state.get(key, (0.0, 0.0))
        total = decay * total + value
        mass = decay * mass + 1
        state[key] = [total, mass]
        return total / mass

    def append(self, state: State, key: str, value: Any) -> list[Any]:
        """Appends to the list `key`, which keeps its last `window` values, and returns the list."""
        state[key] = [*state.get(key, [])[1 - self.window :], value]
        return state[key]


def winsorised(loss: float, recent: Sequence[float], deviations: float | None) -> float:
    """Clamps the loss to within so many robust standard deviations of the recent median."""
    if deviations is None or len(recent) < 5:
        return loss
    centre = statistics.median(recent)
    spread = _MAD_TO_DEVIATION * statistics.median(abs(value - centre) for value in recent)
    return min(max(loss, centre - deviations * spread), centre + deviations * spread)


def track_progress(
    state: State, loss: float, averager: Averager, deviations: float | None
) -> tuple[float, float]:
    """Records a loss, and returns the winsorised loss and the progress.

    Progress is the share by which the averaged loss has fallen from the start (Eq. 6), from 0 to 1.
    """
    recent = averager.append(state, "recent", loss)
    if state["step"] <= min(5, averager.window):
        state["start"] = state.get("untrained_loss", statistics.median(recent))
    winsorised_loss = winsorised(loss, recent, deviations)
    level = averager.add(state, "level", winsorised_loss)
    start = state["start"]
    if start == 0:
        return winsorised_loss, 0.0
    return winsorised_loss, min(1.0, max(0.0, (start - level) / abs(start)))


def track_instability(state: State, gradient: Tensor | None, averager: Averager) -> float:
    """Records a gradient, and returns Var(g) / E[g^2] (Eq. 7).

    That is 0 for a steady gradient, and 1 for pure noise or if no gradient was ever given.
    """
    if gradient is None:
        return state.get("instability", 1.0)
    norm = float(gradient.norm())
    # Clipping keeps one huge gradient from standing for the whole window.
    ceiling = 3 * statistics.median(averager.append(state, "norms", norm))
    if norm > ceiling > 0:
        gradient = gradient * (ceiling / norm)
        norm = ceiling
    mean = averager.add(state, "gradient", gradient)
    power = averager.add(state, "power", norm**2)
    state["instability"] = max(0.0, 1 - float(mean.square().sum()) / power) if power else 0.0
    return state["instability"]
