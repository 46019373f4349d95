"""The processes of `accelerate launch`. With one process, every method is the identity."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import torch
from accelerate.utils import broadcast, gather, reduce
from torch import Tensor, nn

from arpo._serialise import as_tensor, dumps, loads
from arpo._torch import process_state
from arpo.errors import ConfigError

T = TypeVar("T")


class ProcessGroup:
    def __init__(self) -> None:
        state = process_state()
        self.size, self.rank, self.device = state.num_processes, state.process_index, state.device

    def require_even_shares(self, batch_size: int) -> None:
        if batch_size % self.size:
            raise ConfigError(
                f"train.batch_size={batch_size} does not divide among {self.size} processes."
            )

    def share(self, rows: Sequence[T]) -> list[T]:
        """This process's part of a batch that every process has."""
        each = len(rows) // self.size
        return list(rows[self.rank * each : (self.rank + 1) * each])

    def gather(self, own: Tensor) -> Tensor:
        """Every process's rows, with a gradient in this one's."""
        if self.size == 1:
            return own
        parts = list(gather(own.detach().contiguous()).chunk(self.size))
        if own.requires_grad:
            # Each row's gradient arises in one process, and is then averaged over all of them.
            parts[self.rank] = parts[self.rank] + self.size * (own - own.detach())
        return torch.cat(parts)

    def mean(self, own: Tensor) -> Tensor:
        return own if self.size == 1 else reduce(own.to(self.device), "mean")

    def average_gradients(self, weights: Iterable[nn.Parameter]) -> None:
        if self.size > 1:
            gradients = [weight.grad for weight in weights if weight.grad is not None]
            means = reduce(torch.cat([gradient.flatten() for gradient in gradients]), "mean")
            for own, mean in zip(
                gradients, means.split([g.numel() for g in gradients]), strict=True
            ):
                own.copy_(mean.view_as(own))

    def broadcast(self, message: Any = None) -> Any:
        """What the first process passed."""
        if self.size == 1:
            return message
        content = as_tensor(dumps(message)).to(self.device)
        size = broadcast(torch.tensor([len(content)], device=self.device))
        return loads(broadcast(content.resize_(int(size))).cpu().numpy().tobytes())
