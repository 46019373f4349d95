"""What is trained beside the head."""

import torch
from torch import Tensor, nn

from arpo.errors import require
from arpo.registry import Registry


class Tuning(nn.Module):
    """Trainable vectors that go before the text. A subclass writes `prefix`.

    Args:
        backbone: The frozen Hugging Face model. Read it, but do not keep it as an attribute.
        length: The number of vectors.
        seed: For their first values.
    """

    def __init__(self, backbone: nn.Module, *, length: int = 20, seed: int = 0) -> None:
        super().__init__()
        require(length >= 1, f"The prefix needs at least 1 vector, got {length}.")
        self.length = length

    def prefix(self) -> Tensor:
        """(length, embedding width)."""
        raise NotImplementedError

    def split(self, slots: Tensor) -> tuple[Tensor, Tensor] | None:
        """The DI and DS parts of (..., length, width), or None where there is no such split."""
        return None


tunings: Registry[Tuning] = Registry("tuning", "arpo.tunings")


@tunings.register("prompt")
class Prompt(Tuning):
    """A soft prompt that starts from the embeddings of random tokens."""

    def __init__(self, backbone: nn.Module, *, length: int = 20, seed: int = 0) -> None:
        super().__init__(backbone, length=length, seed=seed)
        table = backbone.get_input_embeddings().weight  # type: ignore[operator]
        tokens = torch.randint(len(table), (length,), generator=torch.Generator().manual_seed(seed))
        self.prompt_embeddings = nn.Parameter(table.detach()[tokens.to(table.device)].float())

    def prefix(self) -> Tensor:
        return self.prompt_embeddings


@tunings.register("split_prefix")
class SplitPrefix(Prompt):
    """A prompt whose first slots are domain-invariant, and the rest domain-specific."""

    def __init__(
        self, backbone: nn.Module, *, length: int = 20, seed: int = 0, invariant_share: float = 0.5
    ) -> None:
        super().__init__(backbone, length=length, seed=seed)
        self.invariant_length = round(length * invariant_share)
        require(
            0 < self.invariant_length < length,
            f"A split prefix needs a slot on each side, but length {length} with invariant_share "
            f"{invariant_share} gives {self.invariant_length} and "
            f"{length - self.invariant_length}.",
        )

    def split(self, slots: Tensor) -> tuple[Tensor, Tensor]:
        return slots[..., : self.invariant_length, :], slots[..., self.invariant_length :, :]
