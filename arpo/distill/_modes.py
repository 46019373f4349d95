"""Changes to torch's state that are undone afterwards."""

import contextlib
from collections.abc import Iterator

import torch
from torch import nn


@contextlib.contextmanager
def evaluating(*models: object) -> Iterator[None]:
    """Turns off dropout and the updates of batch statistics, in those that are modules."""
    modules = [part for model in models if isinstance(model, nn.Module) for part in model.modules()]
    training = [module for module in modules if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds torch's own generators, which a user's dropout draws from too."""
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield
