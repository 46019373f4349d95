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
        target: For that statistic.
        gain: log tau moves by this much times the log of the statistic's ratio to its target.
        momentum: Of the statistic's moving average.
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
        self.rule, self.target, self.gain, self.momentum, self.bounds = (
            rule,
            target,
            gain,
            momentum,
            bounds,
        )
        self.register_buffer("value", torch.tensor(float(initial)))
        self.register_buffer("average", torch.tensor(float(target)))

    @torch.no_grad()
    def update(self, similarities: Tensor, mask: Tensor | None = None) -> float:
        """Takes (anchors, rows) cosines, of which `mask` marks those that compete. Returns tau."""
        mask = torch.ones_like(similarities, dtype=torch.bool) if mask is None else mask
        rows = mask.sum(-1) >= 2
        logits, mask = similarities[rows].float() / self.value, mask[rows]
        if self.training and len(logits) and logits[mask].isfinite().all():
            if self.rule == "support":
                observed = (
                    logits.masked_fill(~mask, -torch.inf)
                    .softmax(-1)
                    .square()
                    .sum(-1)
                    .reciprocal()
                    .mean()
                )
            else:
                observed = logits[mask].var().clamp_min(1e-12)
            self.average.lerp_(observed.to(self.average), 1 - self.momentum)
            # Support grows with the temperature, and variance shrinks with it.
            power = -self.gain if self.rule == "support" else self.gain
            self.value.mul_((self.average / self.target) ** power).clamp_(*self.bounds)
        return float(self.value)
