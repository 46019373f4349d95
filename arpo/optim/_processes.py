"""The processes of `accelerate launch`. With one process, every method is the identity."""

import functools
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch
from accelerate.utils import reduce
from torch import Tensor, distributed, nn

from arpo._serialise import as_tensor, dumps, loads
from arpo._torch import process_state
from arpo.errors import ConfigError

T = TypeVar("T")
_LONGEST_WAIT_FOR_A_MESSAGE = timedelta(days=7)


class ProcessGroup:
    def __init__(self) -> None:
        state = process_state()
        self.size = state.num_processes
        self.rank = state.process_index
        self.device = state.device

    def require_even_shares(self, batch_size: int) -> None:
        if batch_size % self.size:
            raise ConfigError(
                f"train.batch_size={batch_size} does not divide among {self.size} processes."
            )

    def share(self, rows: Sequence[T]) -> list[T]:
        """This process's part of a batch that every process has."""
        size = len(rows) // self.size
        return list(rows[self.rank * size : (self.rank + 1) * size])

    def mean(self, local: Tensor) -> Tensor:
        return local if self.size == 1 else reduce(local.to(self.device), "mean")

    def average_gradients(self, weights: Iterable[nn.Parameter]) -> None:
        if self.size > 1:
            gradients = [weight.grad for weight in weights if weight.grad is not None]
            means = reduce(torch.cat([gradient.flatten() for gradient in gradients]), "mean")
            sizes = [gradient.numel() for gradient in gradients]
            for gradient, mean in zip(gradients, means.split(sizes), strict=True):
                gradient.copy_(mean.view_as(gradient))

    def broadcast(self, message: Any = None, sender: int = 0) -> Any:
        """What the `sender` passed, with its tensors on the CPU. The others wait however long."""
        if self.size == 1:
            return message
        group = _message_group(distributed.group.WORLD)
        content = as_tensor(dumps(message if self.rank == sender else None))
        size = torch.tensor([len(content)])
        distributed.broadcast(size, sender, group)
        if self.rank != sender:
            content = content.new_empty(int(size))
        distributed.broadcast(content, sender, group)
        return loads(content.numpy().tobytes())

    def exchange(self, message: Any) -> list[Any]:
        """What each process passed, by rank."""
        return [self.broadcast(message, sender) for sender in range(self.size)]


@functools.cache
def _message_group(world: object) -> Any:
    """The processes of `world` again, on the CPU.

    A message often follows work that one process does alone, such as scoring, and NCCL aborts a
    wait after ten minutes. Gloo still ends the wait at once if the sender dies.
    """
    return distributed.new_group(backend="gloo", timeout=_LONGEST_WAIT_FOR_A_MESSAGE)
