"""What is trained beside the head."""

from torch import Tensor, nn

from arpo.registry import Registry


class Tuning(nn.Module):
    """A subclass writes `prefix` for vectors before the text, or `adapt` to change the body.

    Args:
        backbone: The frozen Hugging Face model. Read it, but do not keep it as an attribute.
        length: The number of vectors before the text.
        seed: For the first values of what is trained.
    """

    def __init__(self, backbone: nn.Module, *, length: int = 0, seed: int = 0) -> None:
        super().__init__()
        self.length, self.seed = length, seed

    def prefix(self) -> Tensor:
        """(length, embedding width). It is not called where the length is 0."""
        raise NotImplementedError

    def split(self, slots: Tensor) -> tuple[Tensor, Tensor] | None:
        """The DI and DS parts of (..., length, width), or None where there is no such split."""
        return None

    def shift(self, embeddings: Tensor) -> Tensor:
        """What the model reads in place of the text's (sequences, tokens, width) embeddings."""
        return embeddings

    def adapt(self, body: nn.Module) -> None:
        """Adds hooks or layers to the model's own copy of the body, or unfreezes its weights.

        The copy shares its memory with the frozen model, so clone a weight before training it.
        """

    def rates(self) -> dict[nn.Parameter, float]:
        """The parameters that learn at another rate than `train.lr`, each with its multiple."""
        return {}


tunings: Registry[Tuning] = Registry("tuning", "arpo.tunings")
