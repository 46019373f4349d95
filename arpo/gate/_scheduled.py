"""Gates that look only at the step."""

from torch import Tensor

from arpo.errors import require
from arpo.gate._base import Gate, State, policies


@policies.register("always")
class AlwaysGate(Gate):
    """Open from the first step.

    Example:
        >>> gate = AlwaysGate()
        >>> [gate.update(loss) for loss in (1.0, 1.0, 0.4, 0.1)]
        [1.0, 1.0, 1.0, 1.0]
    """

    def decide(self, state: State, loss: float, gradient: Tensor | None) -> tuple[float, str]:
        return 1.0, "always open"


@policies.register("never")
class NeverGate(Gate):
    """Never open.

    Example:
        >>> gate = NeverGate()
        >>> [gate.update(loss) for loss in (1.0, 1.0, 0.4, 0.1)]
        [0.0, 0.0, 0.0, 0.0]
    """

    def decide(self, state: State, loss: float, gradient: Tensor | None) -> tuple[float, str]:
        return 0.0, "never open"


@policies.register("ramp")
class RampGate(Gate):
    """Closed for `warmup` steps, then rising evenly to 1 over `length` steps.

    Example:
        >>> gate = RampGate(warmup=1, length=2)
        >>> [gate.update(loss) for loss in (1.0, 1.0, 0.4, 0.1)]
        [0.0, 0.5, 1.0, 1.0]
    """

    def __init__(self, *, warmup: int = 40, length: int = 100) -> None:
        super().__init__()
        require(
            warmup >= 0 and length >= 1,
            f"Need warmup >= 0 and length >= 1, got {warmup} and {length}.",
        )
        self.warmup = warmup
        self.length = length

    def decide(self, state: State, loss: float, gradient: Tensor | None) -> tuple[float, str]:
        weight = min(1.0, max(0.0, (state["step"] - self.warmup) / self.length))
        return weight, f"the {self.warmup} steps of warm-up are over"


@policies.register("warmup")
class WarmupGate(RampGate):
    """Closed for `warmup` steps, then fully open.

    Example:
        >>> gate = WarmupGate(warmup=2)
        >>> [gate.update(loss) for loss in (1.0, 1.0, 0.4, 0.1)]
        [0.0, 0.0, 1.0, 1.0]
    """

    def __init__(self, *, warmup: int = 40) -> None:
        super().__init__(warmup=warmup, length=1)
