"""Fused HSIC and pairwise distances, batched and differentiable."""

from arpo.kernels._bandwidth import bandwidth
from arpo.kernels._dispatch import backend
from arpo.kernels._distances import pairwise_distances
from arpo.kernels._hsic import hsic

__all__ = ["backend", "bandwidth", "hsic", "pairwise_distances"]
