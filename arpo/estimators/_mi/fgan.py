import math
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn.functional import softplus

from arpo.errors import require, unknown
from arpo.estimators._mi.base import MIOutput, mi_estimators
from arpo.estimators._mi.scored import CriticEstimator, Scores, bounded_exp


class _Divergence(NamedTuple):
    """The two terms of an f-divergence's bound, as functions of t = log r, the density ratio."""

    on_true: Callable[[Tensor], Tensor]  # f'(r)
    on_mismatched: Callable[[Tensor], Tensor]  # f*(f'(r))


_DIVERGENCES = {
    "kl": _Divergence(lambda t: t + 1, bounded_exp),
    "reverse_kl": _Divergence(lambda t: -bounded_exp(-t), lambda t: t - 1),
    "js": _Divergence(lambda t: math.log(2) - softplus(-t), lambda t: softplus(t) - math.log(2)),
    "pearson": _Divergence(
        lambda t: 2 * bounded_exp(t.clamp_max(15)) - 2, lambda t: bounded_exp(2 * t) - 1
    ),
    "hellinger": _Divergence(lambda t: 1 - bounded_exp(-t / 2), lambda t: bounded_exp(t / 2) - 1),
}


def divergence_bound(divergence: str, scores: Scores) -> Tensor:
    """Returns the lower bound on the divergence between true pairs and mismatched ones."""
    on_true, on_mismatched = _DIVERGENCES[divergence]
    return on_true(scores.positive).mean(-1) - scores.negative_mean(on_mismatched(scores.matrix))


@mi_estimators.register("fgan")
class FGAN(CriticEstimator):
    """Learns the log density ratio by an f-divergence, and averages it over the true pairs.

    `divergence` is "js", "kl", "reverse_kl", "pearson" or "hellinger". It shapes only the loss:
    the estimate is in nats whichever is chosen.

    The other arguments are those of `CriticEstimator`.

    Example:
        >>> x, noise = torch.randn(2, 200, 3)
        >>> FGAN(3, 3, divergence="kl")(x, x + noise).estimate.shape
        torch.Size([])
    """

    def __init__(
        self,
        dim_x: int,
        dim_y: int,
        *,
        divergence: str = "js",
        critic: str | nn.Module = "separable",
        hidden: int = 128,
        dim_given: int = 0,
        clip: float | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(
            dim_x, dim_y, critic=critic, hidden=hidden, dim_given=dim_given, clip=clip, seed=seed
        )
        require(divergence in _DIVERGENCES, unknown("divergence", divergence, _DIVERGENCES))
        self.divergence = divergence

    def from_scores(self, scores: Scores) -> MIOutput:
        return MIOutput(scores.positive.mean(-1), -divergence_bound(self.divergence, scores))
