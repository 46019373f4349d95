import torch
from torch import Tensor, nn

from arpo._component import Component
from arpo.errors import require, unknown

_RULES = ("support", "variance")


class AdaptiveTemperature(Component, nn.Module):
    """Steers a softmax temperature so that a statistic of the logits stays at `target` (Eq. 40).

    Args:
        initial: The first temperature.
        rule: "support" holds the effective number of competing rows, 1 / sum(p^2). "variance"
            holds the variance of the logits.
        target: The value at which to hold the statistic.
        gain: log tau moves by this much times the log of the statistic's ratio to its target.
        momentum: The weight of the past in the statistic's moving average.
        bounds: The temperature stays within them.

    Example:
        >>> AdaptiveTemperature(0.1).update(torch.zeros(4, 16)) < 0.1
        True
    """

    value: Tensor
    average: Tensor

    def __init__(
        self,
        initial: float = 0.1,
        *,
        rule: str = "support",
        target: float = 4.0,
        gain: float = 0.05,
        momentum: float = 0.8,
        bounds: tuple[float, float] = (0.01, 0.2),
    ) -> None:
        super().__init__()
        require(rule in _RULES, unknown("rule", rule, _RULES))
        require(
            0 < bounds[0] <= initial <= bounds[1],
            f"initial={initial} must lie within the positive bounds {bounds}.",
        )
        require(target > 0, f"target must be positive, got {target}.")
        self.rule = rule
        self.target = target
        self.gain = gain
        self.momentum = momentum
        self.bounds = bounds
        self.register_buffer("value", torch.tensor(float(initial)))
        self.register_buffer("average", torch.tensor(float(target)))

    @torch.no_grad()
    def update(self, similarities: Tensor, mask: Tensor | None = None) -> float:
        """Moves the temperature one step, unless in eval mode, and returns it.

        Args:
            similarities: (anchors, rows) cosines.
            mask: (anchors, rows), True for the rows that compete in each anchor's softmax.
        """
        if mask is None:
            mask = torch.ones_like(similarities, dtype=torch.bool)
        has_competition = mask.sum(-1) >= 2
        logits = similarities[has_competition].float() / self.value
        mask = mask[has_competition]
        if self.training and len(logits) > 0 and logits[mask].isfinite().all():
            observed = self._statistic(logits, mask)
            self.average.lerp_(observed.to(self.average), 1 - self.momentum)
            # Support grows with the temperature, and variance shrinks with it.
            power = -self.gain if self.rule == "support" else self.gain
            self.value.mul_((self.average / self.target) ** power).clamp_(*self.bounds)
        return float(self.value)

    def _statistic(self, logits: Tensor, mask: Tensor) -> Tensor:
        if self.rule == "variance":
            return logits[mask].var().clamp_min(1e-12)
        probabilities = logits.masked_fill(~mask, -torch.inf).softmax(-1)
        return probabilities.square().sum(-1).reciprocal().mean()
