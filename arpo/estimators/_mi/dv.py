import math

import torch
from torch import Tensor, nn

from arpo.errors import require
from arpo.estimators._mi.base import MIOutput, mi_estimators
from arpo.estimators._mi.scored import CriticEstimator, Scores
from arpo.estimators._transforms import is_transformed


@mi_estimators.register("dv")
class DV(CriticEstimator):
    """The Donsker-Varadhan bound, E[T] - log E[exp T], as MINE trains it (Eq. 21 to 24).

    A batch's own partition function biases the gradient. While training, `loss` divides by a
    moving average of it, with this `momentum` (0 turns that off). The estimate is never averaged.
    Under a `torch.func` transform, such as `vmap`, the average is read and not updated.

    The other arguments are those of `CriticEstimator`.

    Example:
        >>> x, noise = torch.randn(2, 200, 3)
        >>> DV(3, 3)(x, x + noise).estimate.shape
        torch.Size([])
    """

    bound = "lower"
    log_average: Tensor

    def __init__(
        self,
        dim_x: int,
        dim_y: int,
        *,
        momentum: float = 0.9,
        critic: str | nn.Module = "separable",
        hidden: int = 128,
        dim_given: int = 0,
        clip: float | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(
            dim_x, dim_y, critic=critic, hidden=hidden, dim_given=dim_given, clip=clip, seed=seed
        )
        require(0 <= momentum < 1, f"momentum must be in [0, 1), got {momentum}.")
        self.momentum = momentum
        self.register_buffer("log_average", torch.tensor(-torch.inf))

    def from_scores(self, scores: Scores) -> MIOutput:
        positive = scores.positive.mean(-1)
        log_partition = scores.log_negative_mean_exp(scores.matrix)
        estimate = positive - log_partition
        if not (self.training and self.momentum):
            return MIOutput(estimate, -estimate)
        # MINE scales only the partition's gradient by this ratio, whose mean is 1. At high MI it
        # is below 1 in most batches, and the scores run away. Scaling both terms has the same mean.
        ratio = (log_partition.detach() - self._update_average(log_partition.detach())).exp()
        # The loss has the value of -estimate, and its gradient times the ratio.
        loss = -estimate.detach() - ratio * (estimate - estimate.detach())
        return MIOutput(estimate, loss)

    def _update_average(self, log_partition: Tensor) -> Tensor:
        """Adds a batch to the moving average of the partition function, and returns its log."""
        latest = log_partition.flatten().logsumexp(0) - math.log(log_partition.numel())
        mixed = torch.logaddexp(
            self.log_average + math.log(self.momentum), latest + math.log1p(-self.momentum)
        )
        average = torch.where(self.log_average.isfinite(), mixed, latest)
        # Without this cap, one spike would scale the gradient to nothing for many steps.
        average = torch.minimum(average, latest - math.log1p(-self.momentum))
        if not is_transformed():
            self.log_average.copy_(torch.where(average.isfinite(), average, self.log_average))
        return average
