"""The terms that pull two sets of features apart, and ways to balance them. Each works alone."""

from arpo.losses._adaptive_hsic import AdaptiveHSIC
from arpo.losses._balance import combine_gradients
from arpo.losses._contrastive import ContrastiveLoss, pair_loss
from arpo.losses._disentangle import Disentanglement, TermWeights
from arpo.losses._geometry import alignment, orthogonality, spectral_penalty, uniformity
from arpo.losses._measures import check_measure as check_measure
from arpo.losses._metric_learning import FusedDistance, QuantileMiner
from arpo.losses._temperature import AdaptiveTemperature

__all__ = [
    "AdaptiveHSIC",
    "AdaptiveTemperature",
    "ContrastiveLoss",
    "Disentanglement",
    "FusedDistance",
    "QuantileMiner",
    "TermWeights",
    "alignment",
    "combine_gradients",
    "orthogonality",
    "pair_loss",
    "spectral_penalty",
    "uniformity",
]
