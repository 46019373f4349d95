import math

import torch
from torch import Tensor

from arpo.estimators._mi.base import MIOutput, mi_estimators
from arpo.estimators._mi.critics import DotProductCritic
from arpo.estimators._mi.scored import CriticEstimator, Scores
from arpo.kernels import compute_dtype, negatives_logsumexp

_ROWS_AT_ONCE = 512


@mi_estimators.register("infonce")
class InfoNCE(CriticEstimator):
    """The contrastive bound (Eq. 23). It varies little, but never exceeds log(rows).

    With the "separable" or the "bilinear" critic, its memory is linear in the rows, unless it has
    `clip` or `given`.

    Example:
        >>> x, noise = torch.randn(2, 200, 3)
        >>> estimator = InfoNCE(dim_x=3, dim_y=3)
        >>> out = estimator(x, x + noise)
        >>> out.loss.backward()  # for the critic's optimiser
        >>> bool(out.estimate < math.log(200))
        True
    """

    bound = "lower"
    has_ceiling = True
    ignores_row_offsets = True

    def with_more_negatives(self, x: Tensor, y: Tensor, others: Tensor) -> Tensor:
        pool = torch.cat([y, others])
        terms = []
        for start in range(0, len(x), _ROWS_AT_ONCE):
            scores = self.critic(x[start : start + _ROWS_AT_ONCE], pool)
            terms.append(scores.diagonal(start) - scores.logsumexp(-1) + math.log(len(pool)))
        return torch.cat(terms)

    def from_scores(self, scores: Scores) -> MIOutput:
        log_total = torch.logaddexp(scores.positive, scores.row_logsumexp(scores.matrix))
        estimate = (scores.positive - log_total + scores.counts.log1p()).mean(-1)
        return MIOutput(estimate, -estimate)

    def _from_features(self, x: Tensor, y: Tensor, given: Tensor | None) -> MIOutput:
        has_another_bound = type(self).from_scores is not InfoNCE.from_scores  # in a subclass
        needs_matrix = given is not None or self.clip is not None or has_another_bound
        if needs_matrix or not isinstance(self.critic, DotProductCritic):
            return super()._from_features(x, y, given)
        from_x, from_y = self.critic.embed(x, self._features(y, self.dim_y))
        dtype = compute_dtype(from_x, from_y)
        positive = (from_x.to(dtype) * from_y.to(dtype)).sum(-1)
        log_total = torch.logaddexp(positive, negatives_logsumexp(from_x, from_y))
        estimate = (positive - log_total).mean(-1) + math.log(x.shape[-2])
        return MIOutput(estimate, -estimate)
