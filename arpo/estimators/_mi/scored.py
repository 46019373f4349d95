"""The base of estimators that compare a score on true pairs with the score on mismatched ones."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from arpo._torch import seeded
from arpo.errors import InputError, require
from arpo.estimators._mi.base import LearnedEstimator, MIOutput
from arpo.estimators._mi.critics import critics


@dataclass(frozen=True)
class Scores:
    """A critic's output, and the means that the bounds are made of.

    A row's negatives are all other rows, or all others with its label when conditioning. That is
    the average over every derangement, with no random shuffle.

    Example:
        >>> Scores(torch.eye(4), ~torch.eye(4, dtype=torch.bool)).positive.tolist()
        [1.0, 1.0, 1.0, 1.0]
    """

    matrix: Tensor  # (..., n, n): the score of x_i with y_j
    negatives: Tensor  # (n, n), boolean

    @property
    def positive(self) -> Tensor:
        """The (..., n) scores of the true pairs."""
        return self.matrix.diagonal(0, -2, -1)

    @property
    def counts(self) -> Tensor:
        """The (n,) numbers of negatives of the rows."""
        return self.negatives.sum(-1).to(self.matrix.dtype)

    def negative_mean(self, values: Tensor) -> Tensor:
        """Returns the (...) mean of (..., n, n) values over the mismatched pairs."""
        return (torch.where(self.negatives, values, 0).sum(-1) / self.counts).mean(-1)

    def row_logsumexp(self, values: Tensor) -> Tensor:
        """Returns the (..., n) logsumexp of (..., n, n) values over each row's negatives."""
        return values.masked_fill(~self.negatives, -torch.inf).logsumexp(-1)

    def log_negative_mean_exp(self, values: Tensor) -> Tensor:
        """Returns the log of `negative_mean(exp(values))`, without overflow."""
        log_divisors = (self.counts * len(self.negatives)).log()
        return (self.row_logsumexp(values) - log_divisors).logsumexp(-1)


def bounded_exp(x: Tensor) -> Tensor:
    """Returns exp(x), continued as its tangent beyond 30 to keep value and gradient finite."""
    capped = x.clamp_max(30)
    return capped.exp() * (1 + (x - capped))


class CriticEstimator(LearnedEstimator):
    """An estimator that owns a critic. A subclass writes `from_scores`.

    Args:
        dim_x: The number of features of x, or of classes where x holds labels.
        dim_y: The same for y.
        critic: "separable", "joint", "bilinear", or a module that maps (..., n, dim_x + dim_given)
            and (..., m, dim_y) to (..., n, m). It gets labels one-hot.
        hidden: The width of a named critic's layers.
        dim_given: The number of classes of `given`, for conditional MI.
        clip: Squashes scores into (-clip, clip), which bounds the variance (appendix C.1).
        seed: For a named critic's first weights.

    Example:
        >>> class Margin(CriticEstimator):
        ...     def from_scores(self, scores):
        ...         estimate = scores.positive.mean(-1) - scores.matrix.mean((-2, -1))
        ...         return MIOutput(estimate, -estimate)
        >>> x, noise = torch.randn(2, 200, 3)
        >>> Margin(3, 3)(x, x + noise).estimate.shape
        torch.Size([])
    """

    def __init__(
        self,
        dim_x: int,
        dim_y: int,
        *,
        critic: str | nn.Module = "separable",
        hidden: int = 128,
        dim_given: int = 0,
        clip: float | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(dim_x, dim_y, dim_given)
        require(clip is None or clip > 0, f"clip must be positive, got {clip}.")
        self.clip = clip
        if isinstance(critic, str):
            with seeded(seed):
                critic = critics.create(critic, dim_x=dim_x + dim_given, dim_y=dim_y, hidden=hidden)
        self.critic = critic

    def from_scores(self, scores: Scores) -> MIOutput:
        """Returns the estimate and the loss, from the critic's score of every pairing."""
        raise NotImplementedError

    def _from_features(self, x: Tensor, y: Tensor, given: Tensor | None) -> MIOutput:
        matrix = self.critic(x, self._features(y, self.dim_y))
        if matrix.shape != (*x.shape[:-1], x.shape[-2]):
            raise InputError(
                f"A critic must score every pairing, as (..., n, n). For x {tuple(x.shape)} it "
                f"returned {tuple(matrix.shape)}."
            )
        if matrix.dtype != torch.float64:
            matrix = matrix.float()
        if self.clip is not None:
            matrix = self.clip * torch.tanh(matrix / self.clip)
        labels = x.new_zeros(x.shape[-2]) if given is None else given
        diagonal = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
        negatives = (labels[:, None] == labels) & ~diagonal
        return self.from_scores(Scores(matrix, negatives))
