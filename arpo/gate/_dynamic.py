"""The gate of the ARPO paper."""

import math

from torch import Tensor

from arpo.errors import require
from arpo.gate._base import State, policies
from arpo.gate._progress import ThresholdGate
from arpo.gate._signals import track_instability

_MAX_DIFFICULTY = 3.0


@policies.register("dynamic")
class DynamicGate(ThresholdGate):
    """The paper's gate (Eq. 6, 7, 65 and 66): a threshold that rises with noise and difficulty.

        theta = min(cap, threshold * (1 - exp(-gamma * instability)) * (1 + beta * difficulty))

    Instability is Var(g) / E[g^2] of the gradients passed to `update`, and 1 without them.
    Difficulty is the loss's fluctuation over its rate of descent, relative to the first two
    windows, and at most 3. The other arguments are those of `ThresholdGate`.

    Example:
        >>> gate = DynamicGate(window=5)
        >>> [gate.update(0.9**step) for step in range(30)][::29]
        [0.0, 1.0]
    """

    def __init__(
        self,
        *,
        threshold: float = 0.3,
        gamma: float = 2.0,
        beta: float = 0.1,
        cap: float = 0.9,
        window: int = 20,
        average: str = "ema",
        warmup: int | None = None,
        hysteresis: float = 0.2,
        dwell: int | None = None,
        winsorize: float | None = 3.0,
    ) -> None:
        super().__init__(
            threshold=threshold,
            window=window,
            average=average,
            warmup=warmup,
            hysteresis=hysteresis,
            dwell=dwell,
            winsorize=winsorize,
        )
        require(
            gamma >= 0 and beta >= 0, f"gamma and beta cannot be negative, got {gamma} and {beta}."
        )
        require(0 < cap <= 1, f"cap must be above 0 and at most 1, got {cap}.")
        self.gamma = gamma
        self.beta = beta
        self.cap = cap

    def _threshold(
        self, state: State, loss: float, progress: float, gradient: Tensor | None
    ) -> tuple[float, str]:
        instability = track_instability(state, gradient, self._averager)
        difficulty = self._difficulty(state, loss, progress)
        noise_factor = -math.expm1(-self.gamma * instability)
        theta = self.threshold * noise_factor * (1 + self.beta * difficulty)
        detail = f" (instability {instability:.2f}, difficulty {difficulty:.2f})"
        return min(self.cap, theta), detail

    def _difficulty(self, state: State, loss: float, progress: float) -> float:
        """Returns fluctuation over descent, relative to that ratio in the first two windows."""
        scale = abs(state["start"]) if state["start"] != 0 else 1.0
        # Neighbouring losses differ by the noise alone, whatever the trend.
        jump = (loss - state.get("last_loss", loss)) / scale
        fluctuation = math.sqrt(self._averager.add(state, "jumps", jump**2))
        gain = progress - state.get("last_progress", progress)
        descent = abs(self._averager.add(state, "descent", gain))
        state["last_loss"] = loss
        state["last_progress"] = progress

        early_fluctuation, early_descent = state.get("usual", [0.0, 0.0])
        if state["step"] <= 2 * self._averager.window:
            state["usual"] = [early_fluctuation + fluctuation, early_descent + descent]
            return 1.0
        numerator = fluctuation * early_descent
        denominator = descent * early_fluctuation
        if denominator == 0:
            return _MAX_DIFFICULTY if numerator > 0 else 0.0
        return min(_MAX_DIFFICULTY, numerator / denominator)
