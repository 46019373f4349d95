"""Fused, batched kernels over pairs of rows: HSIC, distances, neighbours and contrastive sums."""

from arpo.kernels._bandwidth import RULES as RULES
from arpo.kernels._bandwidth import bandwidth
from arpo.kernels._dispatch import Route as Route
from arpo.kernels._dispatch import backend
from arpo.kernels._dispatch import route as route
from arpo.kernels._distances import pairwise_distances
from arpo.kernels._formulas import cast_like as cast_like
from arpo.kernels._formulas import in_float64 as in_float64
from arpo.kernels._formulas import profile as profile
from arpo.kernels._formulas import safe_sqrt as safe_sqrt
from arpo.kernels._hsic import hsic
from arpo.kernels._inputs import align as align
from arpo.kernels._inputs import are_plain as are_plain
from arpo.kernels._inputs import check_tensor as check_tensor
from arpo.kernels._inputs import compute_dtype as compute_dtype
from arpo.kernels._inputs import label_coordinates as label_coordinates
from arpo.kernels._inputs import with_features as with_features
from arpo.kernels._negatives import negatives_logsumexp
from arpo.kernels._neighbours import count_neighbours, nearest_neighbours
from arpo.kernels._spec import KERNELS as KERNELS
from arpo.kernels._spec import SCALED_KERNELS as SCALED_KERNELS
from arpo.kernels._spec import Neighbours

__all__ = [
    "Neighbours",
    "backend",
    "bandwidth",
    "count_neighbours",
    "hsic",
    "nearest_neighbours",
    "negatives_logsumexp",
    "pairwise_distances",
]
