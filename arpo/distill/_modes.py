"""Puts models in evaluation mode for the length of a block."""

import contextlib
from collections.abc import Iterator

from torch import nn


@contextlib.contextmanager
def evaluating(*models: object) -> Iterator[None]:
    """Turns off dropout and the updates of batch statistics. Plain functions and None are skipped.

    Afterwards every submodule is back in the mode that it had.
    """
    training: list[nn.Module] = []
    for model in models:
        if isinstance(model, nn.Module):
            training += [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True
