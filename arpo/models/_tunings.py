"""What is trained beside the head."""

from typing import Any, ClassVar

from torch import Tensor, nn

from arpo._component import Component
from arpo.errors import ExportError
from arpo.registry import Registry


class Tuning(Component, nn.Module):
    """A subclass writes `prefix` for vectors before the text, or `adapt` to change the body.

    Args:
        backbone: The frozen Hugging Face model. Read it, but do not keep it as an attribute.
        length: The number of vectors before the text.
        seed: For the first values of what is trained.

    Attributes:
        learning_rate: The default peak rate. A change to the body needs less than a prompt does.
        head_lr_factor: The default for the head's rate, as a multiple of that.
        fewest_rows: With fewer training rows, a closed-form head is by default left untuned.
        frozen_layers: How many of the lowest layers it leaves alone, with all that is below them.
            An encoder's states after those are cached, and attacks in training aim at them.
        saves_buffers: Whether a run stores its buffers too, in whatever shapes they have by then.

    Example:
        >>> class OneVector(Tuning):
        ...     def __init__(self, backbone):
        ...         super().__init__(backbone, length=1)
        ...         self.vector = torch.nn.Parameter(torch.zeros(1, backbone.config.hidden_size))
        ...     def prefix(self):
        ...         return self.vector
        >>> backbone = transformers.AutoModel.from_pretrained("intfloat/e5-small-v2")
        >>> len(OneVector(backbone).prefix())
        1
    """

    _inputs: ClassVar[tuple[str, ...]] = ("backbone",)
    learning_rate: ClassVar[float] = 0.01
    head_lr_factor: ClassVar[float] = 1.0
    fewest_rows: ClassVar[int] = 0
    saves_buffers: ClassVar[bool] = False
    frozen_layers = 0

    def __init__(self, backbone: nn.Module, *, length: int = 0, seed: int = 0) -> None:
        super().__init__()
        self.length, self.seed = length, seed

    def prefix(self) -> Tensor:
        """(length, embedding width). It is not called where the length is 0."""
        raise NotImplementedError

    def row_prefix(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        """(sequences, length, width). Write it for a prefix that depends on the text."""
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

    def peft_adapter(self, model: Any, base: Any, **options: Any) -> Any:
        """The equal PEFT model on `base`, a stock copy of the backbone. Every export starts here.

        Args:
            model: The `PromptedModel` that holds this tuning.
            base: It may be changed.
            **options: For PEFT's config.
        """
        raise ExportError(f"PEFT does not know {type(self).__name__}")


tunings: Registry[Tuning] = Registry("tuning", "arpo.tunings")
