from torch import nn

from arpo.errors import require
from arpo.estimators._mi.base import MIOutput, mi_estimators
from arpo.estimators._mi.fgan import divergence_bound
from arpo.estimators._mi.scored import CriticEstimator, Scores


@mi_estimators.register("smile")
class SMILE(CriticEstimator):
    """DV with the scores in its partition function cut to [-tau, tau], trading bias for variance.

    The critic trains on the Jensen-Shannon divergence. The arguments other than `tau` are those of
    `CriticEstimator`.

    Example:
        >>> x, noise = torch.randn(2, 200, 3)
        >>> SMILE(3, 3)(x, x + noise).estimate.shape
        torch.Size([])
    """

    def __init__(
        self,
        dim_x: int,
        dim_y: int,
        *,
        tau: float = 5.0,
        critic: str | nn.Module = "separable",
        hidden: int = 128,
        dim_given: int = 0,
        clip: float | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(
            dim_x, dim_y, critic=critic, hidden=hidden, dim_given=dim_given, clip=clip, seed=seed
        )
        require(tau > 0, f"tau must be positive, got {tau}.")
        self.tau = tau

    def from_scores(self, scores: Scores) -> MIOutput:
        log_partition = scores.log_negative_mean_exp(scores.matrix.clamp(-self.tau, self.tau))
        return MIOutput(scores.positive.mean(-1) - log_partition, -divergence_bound("js", scores))
