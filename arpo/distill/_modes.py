import contextlib
from collections.abc import Iterator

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
