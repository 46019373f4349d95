"""Statistics of a loss curve and its gradients. None changes with the scale of the loss."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from arpo.errors import require, unknown
from arpo.gate._base import State

_AVERAGES = ("ema", "window")
_MAD_TO_DEVIATION = 1.4826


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
            values = state[key] = [*state.get(key, [])[1 - self.window :], value]
            return sum(values) / len(values)
        decay = 1 - 2 / (self.window + 1)
        total, mass = state.get(key, (0.0, 0.0))
        total, mass = state[key] = [decay * total + value, decay * mass + 1]
        return total / mass


def winsorised(loss: float, recent: Sequence[float], deviations: float | None) -> float:
    """The loss, pulled to within so many robust standard deviations of the recent median."""
    if deviations is None or len(recent) < 5:
        return loss
    centre = statistics.median(recent)
    spread = _MAD_TO_DEVIATION * statistics.median(abs(value - centre) for value in recent)
    return min(max(loss, centre - deviations * spread), centre + deviations * spread)


def track_progress(
    state: State, loss: float, averager: Averager, deviations: float | None
) -> tuple[float, float]:
    """The winsorised loss, and the share by which its average has fallen from the start (Eq. 6)."""
    recent = state["recent"] = [*state.get("recent", [])[1 - averager.window :], loss]
    if state["step"] <= min(5, averager.window):
        state["start"] = state.get("untrained_loss", statistics.median(recent))
    steady = winsorised(loss, recent, deviations)
    level, start = averager.add(state, "level", steady), state["start"]
    return steady, min(1.0, max(0.0, (start - level) / abs(start))) if start else 0.0


def track_instability(state: State, gradient: Tensor | None, averager: Averager) -> float:
    """Var(g) / E[g^2] (Eq. 7): 0 for a steady gradient, and 1 for pure noise or no gradient."""
    if gradient is not None:
        norm = float(gradient.norm())
        norms = state["norms"] = [*state.get("norms", [])[1 - averager.window :], norm]
        # Clipping keeps one huge gradient from standing for the whole window.
        ceiling = 3 * statistics.median(norms)
        if norm > ceiling > 0:
            gradient, norm = gradient * (ceiling / norm), ceiling
        mean, power = (
            averager.add(state, "gradient", gradient),
            averager.add(state, "power", norm**2),
        )
        state["instability"] = max(0.0, 1 - float(mean.square().sum()) / power) if power else 0.0
    return state.get("instability", 1.0)
