import torch

from arpo.estimators._mi.base import MIOutput, mi_estimators
from arpo.estimators._mi.scored import CriticEstimator, Scores


@mi_estimators.register("infonce")
class InfoNCE(CriticEstimator):
    """The contrastive bound (Eq. 23). It varies little, but never exceeds log(rows)."""

    bound = "lower"

    def from_scores(self, scores: Scores) -> MIOutput:
        everything = torch.logaddexp(scores.positive, scores.row_logsumexp(scores.matrix))
        estimate = (scores.positive - everything + scores.counts.log1p()).mean(-1)
        return MIOutput(estimate, -estimate)
