"""Gates that watch how far the loss has fallen."""

from torch import Tensor

from arpo.errors import require
from arpo.gate._base import Gate, State, policies
from arpo.gate._signals import Averager, track_progress


@policies.register("threshold")
class ThresholdGate(Gate):
    """Opens once the averaged loss has fallen by the share `threshold`.

    Args:
        threshold: The share of the first loss, from 0 to 1.
        window: How many steps the averages span.
        average: "ema" or "window".
        warmup: The gate stays closed for this many steps. The default is two windows.
        hysteresis: An open gate closes only this far below the threshold, or at 0.3 of it if
            that is higher: progress cannot fall below 0.
        dwell: The fewest steps between two changes. The default is one window.
        winsorize: Each loss is held within this many robust standard deviations of the window's
            median. None turns that off.

    Example:
        >>> gate = ThresholdGate(threshold=0.5, window=5)
        >>> [gate.update(0.9**step) for step in range(30)][::29]
        [0.0, 1.0]
    """

    def __init__(
        self,
        *,
        threshold: float = 0.3,
        window: int = 20,
        average: str = "ema",
        warmup: int | None = None,
        hysteresis: float = 0.2,
        dwell: int | None = None,
        winsorize: float | None = 3.0,
    ) -> None:
        super().__init__()
        require(0 <= threshold <= 1, f"threshold must be from 0 to 1, got {threshold}.")
        require(0 <= hysteresis <= 1, f"hysteresis must be from 0 to 1, got {hysteresis}.")
        self.threshold = threshold
        self.hysteresis = hysteresis
        self.winsorize = winsorize
        self.warmup = 2 * window if warmup is None else warmup
        self.dwell = window if dwell is None else dwell
        self._averager = Averager(window, average)

    def decide(self, state: State, loss: float, gradient: Tensor | None) -> tuple[float, str]:
        winsorised_loss, progress = track_progress(state, loss, self._averager, self.winsorize)
        threshold, detail = self._threshold(state, winsorised_loss, progress, gradient)
        if state["step"] <= self.warmup:
            return 0.0, "warming up"
        if state["changed"] and state["step"] - state["changed"] < self.dwell:
            return state["weight"], "changed too recently"
        if state["weight"]:
            # Difficulty rises on a plateau. That must not shut a gate on a task that is learnt.
            threshold = min(threshold, state["opened_at"])
            threshold = max(threshold - self.hysteresis, 0.3 * threshold)
        else:
            state["opened_at"] = threshold
        is_open = progress >= threshold
        verb = "reached" if is_open else "fell below"
        reason = f"progress {progress:.2f} {verb} the threshold {threshold:.2f}{detail}"
        return float(is_open), reason

    def _threshold(
        self, state: State, loss: float, progress: float, gradient: Tensor | None
    ) -> tuple[float, str]:
        """Returns this step's threshold, and any text to add to the reason."""
        return self.threshold, ""


@policies.register("plateau")
class PlateauGate(Gate):
    """Opens for good once the averaged loss has not improved for `patience` steps.

    Args:
        patience: How many steps may pass without an improvement.
        min_improvement: The smallest fall that counts, as a share of the first loss.
        window: How many steps the average spans.

    Example:
        >>> gate = PlateauGate(patience=3, window=2)
        >>> [gate.update(1.0) for _ in range(9)][::8]
        [0.0, 1.0]
    """

    def __init__(
        self, *, patience: int = 40, min_improvement: float = 0.02, window: int = 20
    ) -> None:
        super().__init__()
        require(patience >= 1, f"patience must be at least 1, got {patience}.")
        self.patience = patience
        self.min_improvement = min_improvement
        self._averager = Averager(window)

    def decide(self, state: State, loss: float, gradient: Tensor | None) -> tuple[float, str]:
        _, progress = track_progress(state, loss, self._averager, deviations=3.0)
        if "best" not in state or progress > state["best"] + self.min_improvement:
            state["best"] = progress
            state["best_step"] = state["step"]
        stalled = state["step"] - state["best_step"] >= self.patience
        reason = f"no improvement on progress {state['best']:.2f} for {self.patience} steps"
        return float(stalled or state["weight"] > 0), reason
