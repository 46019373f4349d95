import math

import torch
from torch import Tensor

from arpo.estimators._mi.base import MIOutput, mi_estimators
from arpo.estimators._mi.scored import CriticEstimator, Scores

_ROWS_AT_ONCE = 512


@mi_estimators.register("infonce")
class InfoNCE(CriticEstimator):
    """The contrastive bound (Eq. 23). It varies little, but never exceeds log(rows).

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
