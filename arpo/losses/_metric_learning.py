"""A distance and a miner, in the forms that pytorch-metric-learning takes."""

import math

import torch
from pytorch_metric_learning.distances import BaseDistance
from pytorch_metric_learning.miners import BaseMiner
from torch import Tensor

from arpo._component import Component
from arpo.errors import require, unknown
from arpo.kernels import pairwise_distances

# The library's row indices: anchors and their positives, then anchors and their negatives.
Pairs = tuple[Tensor, Tensor, Tensor, Tensor]
_METRICS = ("euclidean", "squared", "cosine")


class FusedDistance(BaseDistance):
    """Serves `pairwise_distances` as the `distance=` of a pytorch-metric-learning loss or miner.

    Losses that insist on one of the library's own distances, such as FastAP and Circle, refuse it.

    Args:
        metric: "euclidean", "squared" or "cosine" (1 - cos).
        normalize_embeddings: Scales rows to length 1 first, as the library's own distances do.

    Example:
        >>> z = torch.randn(16, 8)
        >>> FusedDistance()(z).shape
        torch.Size([16, 16])
    """

    def __init__(self, metric: str = "euclidean", *, normalize_embeddings: bool = True) -> None:
        require(metric in _METRICS, unknown("metric", metric, _METRICS))
        super().__init__(normalize_embeddings=normalize_embeddings)
        self.metric = metric

    def forward(self, query_emb: Tensor, ref_emb: Tensor | None = None) -> Tensor:
        # The library passes a set twice. As one set it costs half, and has an exact zero diagonal.
        return super().forward(query_emb, None if ref_emb is query_emb else ref_emb)

    def compute_mat(self, query_emb: Tensor, ref_emb: Tensor) -> Tensor:
        if self.metric == "cosine":
            return pairwise_distances(query_emb, ref_emb, metric="cosine")
        return pairwise_distances(query_emb, ref_emb, squared=self.metric == "squared")

    def pairwise_distance(self, query_emb: Tensor, ref_emb: Tensor) -> Tensor:
        return self.compute_mat(query_emb[:, None], ref_emb[:, None])[:, 0, 0]


class QuantileMiner(Component, BaseMiner):
    """Chooses pairs by each anchor's own quantiles of cosine distance (Eq. 37 and 38).

    Positives share the anchor's label and lie within its `positive` quantile. Negatives differ in
    label and lie at or beyond its `negative` quantile.

    Args:
        positive: The quantile for positives, from 0 to 1.
        negative: The quantile for negatives, from 0 to 1.

    Example:
        >>> z = torch.randn(16, 8)
        >>> labels = torch.arange(16) % 2
        >>> ContrastiveLoss(miner=QuantileMiner(0.3, 0.7))(z, labels).shape
        torch.Size([])
    """

    def __init__(self, positive: float = 0.5, negative: float = 0.5) -> None:
        require(
            0 <= positive <= 1 and 0 <= negative <= 1,
            f"Quantiles are from 0 to 1, got {positive} and {negative}.",
        )
        super().__init__(distance=FusedDistance("cosine"))
        self.positive = positive
        self.negative = negative

    def mine(
        self, embeddings: Tensor, labels: Tensor, ref_emb: Tensor, ref_labels: Tensor
    ) -> Pairs:
        distances = self.distance(embeddings, ref_emb)
        others = torch.ones_like(distances, dtype=torch.bool)
        count = len(ref_emb)
        if ref_emb is embeddings:
            others.fill_diagonal_(False)
            count -= 1
        ordered = distances.masked_fill(~others, torch.inf).sort(-1).values
        is_near = distances <= ordered[:, _quantile_index(self.positive, count), None]
        is_far = distances >= ordered[:, _quantile_index(self.negative, count), None]
        same = labels[:, None] == ref_labels
        return as_pairs(others & same & is_near, others & ~same & is_far)


def _quantile_index(quantile: float, count: int) -> int:
    """Returns where a quantile lies among `count` sorted values, allowing for rounding."""
    return max(0, math.ceil(quantile * count - 1e-9) - 1)


def as_pairs(positive: Tensor, negative: Tensor) -> Pairs:
    """Returns the pairs that two (n, n) masks mark, as the library's row indices."""
    positive_anchors, positives = positive.nonzero(as_tuple=True)
    negative_anchors, negatives = negative.nonzero(as_tuple=True)
    return positive_anchors, positives, negative_anchors, negatives
