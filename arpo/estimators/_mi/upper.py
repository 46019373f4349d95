"""Upper bounds from a fitted q(y | x): a diagonal Gaussian, or a softmax where y holds labels.

They bound MI only as far as q fits. That makes them the ones to minimise: a lower bound falls
just as well when the critic is fooled.
"""

import math

import torch
from torch import Tensor

from arpo._torch import seeded
from arpo.estimators import _inputs
from arpo.estimators._mi.base import LearnedEstimator, MIOutput, mi_estimators
from arpo.estimators._mi.critics import network

_LOG_VARIANCE_RANGE = 8.0


class _Conditional(LearnedEstimator):
    """An estimator that fits q(y | x) by maximum likelihood. A subclass writes the bound."""

    bound = "upper"

    def __init__(
        self, dim_x: int, dim_y: int, *, hidden: int = 128, dim_given: int = 0, seed: int = 0
    ) -> None:
        super().__init__(dim_x, dim_y, dim_given)
        with seeded(seed):
            self.predictor = network(dim_x + dim_given, hidden, 2 * dim_y)

    def _from_features(self, x: Tensor, y: Tensor, given: Tensor | None) -> MIOutput:
        if given is None:
            return self._within_group(x, y)
        return self._over_groups(self._within_group, x, y, given, fewest=2)

    def _within_group(self, x: Tensor, y: Tensor) -> MIOutput:
        location, spread = self.predictor(x).chunk(2, -1)
        if _inputs.is_labels(y):
            log_q = location.log_softmax(-1)
            targets = self._features(y, self.dim_y)
            log_likelihood = (log_q * targets).sum(-1).mean(-1)
            return MIOutput(self._for_labels(log_q, targets), -log_likelihood)
        y = y.to(location.dtype)
        log_variance = _LOG_VARIANCE_RANGE * torch.tanh(spread / _LOG_VARIANCE_RANGE)
        scaled_errors = (y - location).square() * (-log_variance).exp()
        deviance = scaled_errors + log_variance + math.log(2 * math.pi)
        estimate = self._for_gaussian(location, log_variance, y)
        return MIOutput(estimate, deviance.sum(-1).mean(-1) / 2)

    def _for_labels(self, log_q: Tensor, targets: Tensor) -> Tensor:
        """Returns the bound from (..., n, classes) log-probabilities and one-hot labels."""
        raise NotImplementedError

    def _for_gaussian(self, mean: Tensor, log_variance: Tensor, y: Tensor) -> Tensor:
        """Returns the bound from the (..., n, dy) parameters of q, and the true y."""
        raise NotImplementedError


@mi_estimators.register("club")
class CLUB(_Conditional):
    """The mean of log q(y | x) over true pairs, less its mean over all pairings, in linear time.

    Example:
        >>> x, noise = torch.randn(2, 200, 3)
        >>> CLUB(3, 3)(x, x + noise).estimate.shape
        torch.Size([])
    """

    def _for_labels(self, log_q: Tensor, targets: Tensor) -> Tensor:
        return (log_q * (targets - targets.mean(-2, keepdim=True))).sum(-1).mean(-1)

    def _for_gaussian(self, mean: Tensor, log_variance: Tensor, y: Tensor) -> Tensor:
        variance, centre = torch.var_mean(y, -2, correction=0, keepdim=True)
        gain = variance + (centre - mean).square() - (y - mean).square()
        return (gain * (-log_variance).exp()).sum(-1).mean(-1) / 2


@mi_estimators.register("kl_prior")
class KLToPrior(_Conditional):
    """The mean KL from q(y | x) to a prior: a standard normal, or uniform over labels.

    It exceeds MI by the KL from y's own distribution to that prior, so standardise y.

    Example:
        >>> x, noise = torch.randn(2, 200, 3)
        >>> KLToPrior(3, 3)(x, x + noise).estimate.shape
        torch.Size([])
    """

    def _for_labels(self, log_q: Tensor, targets: Tensor) -> Tensor:
        return (log_q.exp() * log_q).sum(-1).mean(-1) + math.log(self.dim_y)

    def _for_gaussian(self, mean: Tensor, log_variance: Tensor, y: Tensor) -> Tensor:
        return (mean.square() + log_variance.exp() - log_variance - 1).sum(-1).mean(-1) / 2
