from arpo.estimators._mi.base import MIOutput, mi_estimators
from arpo.estimators._mi.scored import CriticEstimator, Scores, bounded_exp


@mi_estimators.register("nwj")
class NWJ(CriticEstimator):
    """The bound E[T] - E[exp(T - 1)] (Eq. 44 and 45).

    For a fixed critic it is unbiased at any batch size.

    Example:
        >>> x, noise = torch.randn(2, 200, 3)
        >>> NWJ(3, 3)(x, x + noise).estimate.shape
        torch.Size([])
    """

    bound = "lower"

    def from_scores(self, scores: Scores) -> MIOutput:
        estimate = scores.positive.mean(-1) - scores.negative_mean(bounded_exp(scores.matrix - 1))
        return MIOutput(estimate, -estimate)
