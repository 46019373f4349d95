import math

from torch import Tensor

from arpo.errors import require
from arpo.gate._base import State, policies
from arpo.gate._progress import ThresholdGate
from arpo.gate._signals import track_instability

_MOST_DIFFICULTY = 3.0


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
        self.gamma, self.beta, self.cap = gamma, beta, cap

    def _threshold(
        self, state: State, loss: float, progress: float, gradient: Tensor | None
    ) -> tuple[float, str]:
        instability = track_instability(state, gradient, self._averager)
        difficulty = self._difficulty(state, loss, progress)
        theta = (
            self.threshold * -math.expm1(-self.gamma * instability) * (1 + self.beta * difficulty)
        )
        return min(
            self.cap, theta
        ), f" (instability {instability:.2f}, difficulty {difficulty:.2f})"

    def _difficulty(self, state: State, loss: float, progress: float) -> float:
        # Neighbouring losses differ by the noise alone, whatever the trend.
        jump = (loss - state.get("last_loss", loss)) / (abs(state["start"]) or 1.0)
        fluctuation = math.sqrt(self._averager.add(state, "jumps", jump**2))
        descent = abs(
            self._averager.add(state, "descent", progress - state.get("last_progress", progress))
        )
        state["last_loss"], state["last_progress"] = loss, progress
        if state["step"] <= 2 * self._averager.window:
            usual = state.get("usual", [0.0, 0.0])
            state["usual"] = [usual[0] + fluctuation, usual[1] + descent]
            return 1.0
        usual_fluctuation, usual_descent = state["usual"]
        harder, easier = fluctuation * usual_descent, descent * usual_fluctuation
        return min(_MOST_DIFFICULTY, harder / easier) if easier else _MOST_DIFFICULTY * (harder > 0)
