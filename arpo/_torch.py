"""PyTorch's global state: its generators, and the device of this process."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from arpo.errors import ConfigError


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds torch's global generators inside the block, and restores their state after it."""
    if torch.backends.mps.is_available():
        device_type = "mps"
        devices = [0]
    else:
        device_type = "cuda"
        devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices, device_type=device_type):
        torch.default_generator.manual_seed(seed)
        if device_type == "mps":
            torch.mps.manual_seed(seed)
        elif devices:
            torch.cuda.manual_seed(seed)
        yield


def process_state() -> Any:
    """Returns Accelerate's `PartialState`, which has this process's device and rank.

    Accelerate joins processes on the CPU only if it is told to.
    """
    from accelerate import PartialState

    return PartialState(cpu=not torch.accelerator.is_available())


def chosen_device(name: str | torch.device | None) -> torch.device:
    """Returns the named device, after checking that it works.

    None stands for this process's accelerator, or for the CPU if it has none.
    """
    if name is None:
        return process_state().device
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise ConfigError(f"The device {str(name)!r} cannot be used: {cause}") from None
