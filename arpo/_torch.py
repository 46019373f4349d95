"""PyTorch's global state: its generators, and the device of this process."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from arpo.errors import ConfigError


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds torch's own generators inside the block, and then puts their state back."""
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    on_mps = torch.backends.mps.is_available()
    with torch.random.fork_rng([0] if on_mps else gpus, device_type="mps" if on_mps else "cuda"):
        torch.default_generator.manual_seed(seed)
        if gpus or on_mps:
            (torch.mps if on_mps else torch.cuda).manual_seed(seed)
        yield


def process_state() -> Any:
    """This process's device and rank. Accelerate joins CPU processes only if it is told to."""
    from accelerate import PartialState

    return PartialState(cpu=not torch.accelerator.is_available())


def chosen_device(name: str | torch.device | None) -> torch.device:
    """That device, if it works. None is this process's accelerator, or else the CPU."""
    if name is None:
        return process_state().device
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise ConfigError(f"The device {str(name)!r} cannot be used: {cause}") from None
