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
    """Returns the miner's pairs, or with no miner every pair of two different rows."""
    if z.ndim != 2 or labels.shape != z.shape[:1]:
        raise InputError(
            f"Need features (n, d) and labels (n,), got {tuple(z.shape)} and {tuple(labels.shape)}."
        )
    if miner is not None:
        return miner(z, labels)
    labels = labels.to(z.device)
    same = labels[:, None] == labels
    return as_pairs(same.clone().fill_diagonal_(False), ~same)


def pair_loss(
    z: Tensor, labels: Tensor, *, margin: float = 1.0, miner: BaseMiner | None = None
) -> Tensor:
    """Returns the mean distance within a label, plus a hinge between labels (Eq. 8, made bounded).

    `z` (n, d) is scaled to unit rows. Rows of different `labels` are pushed to `margin` apart.

    Example:
        >>> z = torch.randn(16, 8)
        >>> labels = torch.arange(16) % 2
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
        >>> z = torch.randn(16, 8)
        >>> labels = torch.arange(16) % 2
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
        self.temperature = temperature
        self.miner = miner
        self.mixing = mixing
        self.seed = seed
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, z: Tensor, labels: Tensor, across: Tensor | None = None) -> Tensor:
        """Returns the loss of (n, d) features with (n,) labels.

        If `across` (n,) is given, such as the domains, a positive pair must also differ in it.
        """
        z = unit_rows(z)
        anchors, positives, negative_anchors, negatives = _pairs(z, labels, self.miner)
        if across is not None:
            require(
                across.shape == labels.shape,
                f"across {tuple(across.shape)} must match labels {tuple(labels.shape)}.",
            )
            apart = across[anchors] != across[positives]
            anchors = anchors[apart]
            positives = positives[apart]
        return super().forward(z, indices_tuple=(anchors, positives, negative_anchors, negatives))

    def _compute_loss(self, mat: Tensor, pos_mask: Tensor, neg_mask: Tensor) -> dict[str, Any]:
        """Returns each anchor's loss, as the library's reducers take it. `mat` holds 1 - cos."""
        anchors = (pos_mask.any(-1) & neg_mask.any(-1)).nonzero()[:, 0]
        if len(anchors) == 0:
            return self.zero_losses()
        all_cosines = 1 - mat
        cosines = all_cosines[anchors]
        positive = pos_mask[anchors] > 0
        negative = neg_mask[anchors] > 0
        nearest = cosines.masked_fill(~positive, -torch.inf).argmax(-1, keepdim=True)
        if self.mixing:
            cosines = self._mix_negatives(cosines, all_cosines[nearest[:, 0]], nearest, negative)
        temperature = self.temperature
        if isinstance(temperature, AdaptiveTemperature):
            competing = negative.scatter(-1, nearest, True)
            temperature = temperature.update(cosines, competing)
        logits = cosines / temperature
        log_negatives = logits.masked_fill(~negative, -torch.inf).logsumexp(-1, keepdim=True)
        by_pair = nn.functional.softplus(log_negatives - logits)
        by_anchor = (by_pair * positive).sum(-1) / positive.sum(-1)
        return {"loss": {"losses": by_anchor, "indices": anchors, "reduction_type": "element"}}

    def _mix_negatives(
        self, cosines: Tensor, from_nearest: Tensor, nearest: Tensor, negative: Tensor
    ) -> Tensor:
        """Returns `cosines`, with each anchor's hardest negatives mixed with its nearest positive.

        No mixture is built: its cosine follows from those among the three rows.

        Args:
            cosines: (anchors, n), from each anchor to every row.
            from_nearest: (anchors, n), from each anchor's nearest positive to every row.
            nearest: (anchors, 1), the index of that positive.
            negative: (anchors, n), True for each anchor's negatives.
        """
        generator = torch.Generator().manual_seed(self.seed * 1_000_003 + int(self.calls))
        if self.training:
            self.calls += 1
        share = torch.rand(cosines.shape, generator=generator).sqrt().to(cosines)  # Beta(2, 1)
        length = (1 - 2 * share * (1 - share) * (1 - from_nearest)).clamp_min(1e-12).sqrt()
        mixed = (share * cosines + (1 - share) * cosines.gather(-1, nearest)) / length
        rank = cosines.masked_fill(~negative, -torch.inf).argsort(-1, descending=True).argsort(-1)
        is_hard = rank < self.mixing * negative.sum(-1, keepdim=True)
        return torch.where(is_hard, mixed, cosines)
