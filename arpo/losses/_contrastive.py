"""Losses on pairs of rows, through pytorch-metric-learning and the fused distances."""

from typing import Any

import torch
from pytorch_metric_learning import losses, reducers
from pytorch_metric_learning.miners import BaseMiner
from torch import Tensor, nn

from arpo._component import Component
from arpo.errors import InputError, require
from arpo.losses._geometry import unit_rows
from arpo.losses._metric_learning import FusedDistance, Pairs, as_pairs
from arpo.losses._temperature import AdaptiveTemperature


def _pairs(z: Tensor, labels: Tensor, miner: BaseMiner | None) -> Pairs:
    if z.ndim != 2 or labels.shape != z.shape[:1]:
        raise InputError(
            f"Need features (n, d) and labels (n,), got {tuple(z.shape)} and {tuple(labels.shape)}."
        )
    if miner is not None:
        return miner(z, labels)
    same = labels.to(z.device)[:, None] == labels.to(z.device)
    return as_pairs(same.clone().fill_diagonal_(False), ~same)


def pair_loss(
    z: Tensor, labels: Tensor, *, margin: float = 1.0, miner: BaseMiner | None = None
) -> Tensor:
    """Eq. 8, made bounded: the mean distance within a label, plus a hinge between labels.

    `z` (n, d) is scaled to unit rows. Rows of different `labels` are pushed to `margin` apart.

    Example:
        >>> z, labels = torch.randn(16, 8), torch.arange(16) % 2
        >>> pair_loss(z, labels).shape
        torch.Size([])
    """
    loss = losses.ContrastiveLoss(
        pos_margin=0, neg_margin=margin, distance=FusedDistance(), reducer=reducers.MeanReducer()
    )
    z = unit_rows(z)
    return loss(z, indices_tuple=_pairs(z, labels, miner))


class ContrastiveLoss(Component, losses.GenericPairLoss):
    """InfoNCE with several positives, each set against the anchor's negatives alone (Eq. 39).

    Memory is n x n. A batch with no positive or no negative pair gives a 0 that has a graph.

    Args:
        temperature: A number, or an `AdaptiveTemperature`, which each call then updates.
        miner: Chooses the pairs, as `QuantileMiner` does. The default is all pairs.
        mixing: This share of each anchor's hardest negatives is mixed with its nearest positive,
            and scaled back to length 1 (Eq. 42).
        seed: For the mixing weights, which are Beta(2, 1).

    Example:
        >>> z, labels = torch.randn(16, 8), torch.arange(16) % 2
        >>> ContrastiveLoss(0.1)(z, labels).shape
        torch.Size([])
    """

    calls: Tensor

    def __init__(
        self,
        temperature: float | AdaptiveTemperature = 0.1,
        *,
        miner: BaseMiner | None = None,
        mixing: float = 0.0,
        seed: int = 0,
    ) -> None:
        super().__init__(
            mat_based_loss=True, distance=FusedDistance("cosine"), reducer=reducers.MeanReducer()
        )
        require(
            isinstance(temperature, nn.Module) or temperature > 0,
            f"temperature must be positive, got {temperature}.",
        )
        require(0 <= mixing <= 1, f"mixing must be from 0 to 1, got {mixing}.")
        self.temperature, self.miner, self.mixing, self.seed = temperature, miner, mixing, seed
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, z: Tensor, labels: Tensor, across: Tensor | None = None) -> Tensor:
        """Takes (n, d) and (n,). Positives must differ in `across` (n,), such as the domains."""
        z = unit_rows(z)
        anchors, positives, *negatives = _pairs(z, labels, self.miner)
        if across is not None:
            require(
                across.shape == labels.shape,
                f"across {tuple(across.shape)} must match labels {tuple(labels.shape)}.",
            )
            apart = across[anchors] != across[positives]
            anchors, positives = anchors[apart], positives[apart]
        return super().forward(z, indices_tuple=(anchors, positives, *negatives))

    def _compute_loss(self, mat: Tensor, pos_mask: Tensor, neg_mask: Tensor) -> dict[str, Any]:
        anchors = (pos_mask.any(-1) & neg_mask.any(-1)).nonzero()[:, 0]
        if len(anchors) == 0:
            return self.zero_losses()
        every_cosine = 1 - mat
        cosines, positive, negative = (
            every_cosine[anchors],
            pos_mask[anchors] > 0,
            neg_mask[anchors] > 0,
        )
        nearest = cosines.masked_fill(~positive, -torch.inf).argmax(-1, keepdim=True)
        if self.mixing:
            cosines = self._mixed(cosines, every_cosine[nearest[:, 0]], nearest, negative)
        temperature = self.temperature
        if isinstance(temperature, AdaptiveTemperature):
            temperature = temperature.update(cosines, negative.scatter(-1, nearest, True))
        logits = cosines / temperature
        rivals = logits.masked_fill(~negative, -torch.inf).logsumexp(-1, keepdim=True)
        each = (nn.functional.softplus(rivals - logits) * positive).sum(-1) / positive.sum(-1)
        return {"loss": {"losses": each, "indices": anchors, "reduction_type": "element"}}

    def _mixed(
        self, cosines: Tensor, from_nearest: Tensor, nearest: Tensor, negative: Tensor
    ) -> Tensor:
        """The anchor's cosine with each mixture follows from the three cosines between the rows."""
        generator = torch.Generator().manual_seed(self.seed * 1_000_003 + int(self.calls))
        self.calls += int(self.training)
        share = torch.rand(cosines.shape, generator=generator).sqrt().to(cosines)
        length = (1 - 2 * share * (1 - share) * (1 - from_nearest)).clamp_min(1e-12).sqrt()
        mixed = (share * cosines + (1 - share) * cosines.gather(-1, nearest)) / length
        rank = cosines.masked_fill(~negative, -torch.inf).argsort(-1, descending=True).argsort(-1)
        return torch.where(rank < self.mixing * negative.sum(-1, keepdim=True), mixed, cosines)
