import torch
from torch import Tensor, nn

from arpo._component import Component
from arpo.errors import require
from arpo.estimators import HSIC, IndependencePenalty, is_transformed

_LINEAR_BEYOND = 0.9


class AdaptiveHSIC(Component, nn.Module):
    """The penalty h / (1 - h), for a moving average h of normalised HSIC (Eq. 34 and 35).

    It presses harder the longer dependence stays high, and is linear beyond h = 0.9. The gradient
    passes straight through the average. In eval mode, or under `torch.func`, it is not updated.

    Args:
        momentum: The weight of the past in the average. With 0, each batch stands alone.
        penalty: Any measure from 0 to 1. The default is unbiased, normalised HSIC.

    Example:
        >>> AdaptiveHSIC()(*torch.randn(2, 32, 8)).shape
        torch.Size([])
    """

    average: Tensor

    def __init__(
        self, *, momentum: float = 0.9, penalty: IndependencePenalty | None = None
    ) -> None:
        super().__init__()
        require(0 <= momentum < 1, f"momentum must be in [0, 1), got {momentum}.")
        self.momentum = momentum
        self.penalty = HSIC(unbiased=True, normalize=True) if penalty is None else penalty
        self.register_buffer("average", torch.tensor(torch.nan))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        current = self.penalty(x, y)
        past = self.average.to(current)  # NaN until the first finite batch
        mixed = current.lerp(past.nan_to_num(), self.momentum)
        average = torch.where(past.isnan(), current, mixed).detach()
        if self.training and not is_transformed():
            self.average.copy_(torch.where(average.mean().isfinite(), average.mean(), past))
        # h has the value of the average, and the gradient of the current batch.
        h = (average + current - current.detach()).clamp_min(0)
        capped = h.clamp_max(_LINEAR_BEYOND)
        return capped / (1 - capped) + (h - capped) / (1 - _LINEAR_BEYOND) ** 2
