"""Fused HSIC and pairwise distances, batched and differentiable."""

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
from arpo.kernels._inputs import with_features as with_features
from arpo.kernels._spec import KERNELS as KERNELS
from arpo.kernels._spec import SCALED_KERNELS as SCALED_KERNELS

__all__ = ["backend", "bandwidth", "hsic", "pairwise_distances"]
