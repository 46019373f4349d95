"""Keeps BoTorch's use of global state away from the caller."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from arpo._torch import seeded


@contextmanager
def isolated(seed: int) -> Iterator[None]:
    """Runs BoTorch apart from the caller's random state, gradient mode and warnings."""
    with (
        seeded(seed % 2**63),
        torch.inference_mode(False),
        torch.enable_grad(),
        warnings.catch_warnings(action="ignore"),
    ):
        yield
